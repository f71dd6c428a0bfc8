#include "store/core/core.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "store/tables/names.h"

namespace ckptfs {
namespace {

void make_first_index(const StoreFolder& folder) {
  Index::create(folder.os(), folder.index(), [&](Db& db) {
    names_table::insert_root(db, folder.os().now());
    db.set_setting("keep", Retention().keep);
    db.set_setting("trash", Retention().trash);
  });
}

StoreOptions with_thread_count(StoreOptions options) {
  // Each thread holds a few blocks, so their number bounds memory as well.
  constexpr unsigned kMostDefaultThreads = 32;
  if (options.threads == 0) options.threads = std::min(usable_cpus(), kMostDefaultThreads);
  return options;
}

}  // namespace

Core::Core(const std::string& path, const StoreOptions& requested)
    : options(with_thread_count(requested)),
      folder(path, options, make_first_index),
      index(folder, options.read_only),
      repairs(folder, options.read_only),
      packs(folder, options.read_only ? PackReader::Mends::in_memory : PackReader::Mends::on_disk,
            repairs),
      decoder(index, packs),
      fetch_block([this](const BlockRecord& block) {
        return remote_files ? remote_files->fetch_block(block) : Buffer();
      }),
      healer(index, packs, fetch_block),
      cache([this](BlockId id) { return healer.decode(id); }, options.cache_bytes, options.threads),
      contents(*this),
      workers(options.threads, ThreadPool::Priority::low),
      retention{options.keep.value_or(index.read()->setting("keep")),
                options.trash.value_or(index.read()->setting("trash")),
                options.keep_weights.value_or(index.read()->setting("keep_weights") != 0)} {}

IndexView Core::read() {
  auto snapshot = std::make_shared<Index::Snapshot>(index);
  return IndexView(**snapshot, snapshot);
}

// A lent file is shared by copying it, which is done between two tries, so that no one else waits.
void Core::write(const std::function<void(Transaction&)>& change) {
  Transaction::Copies copies;
  while (true) {
    try {
      return index.write([&](Db& db) {
        Transaction transaction(db, &contents, &copies);
        change(transaction);
      });
    } catch (const LentContentError& error) {
      const std::shared_ptr<StagedContent> lent = contents.open(error.content)->staged();
      if (lent && lent->is_lent()) copies[error.content] = contents.copy_lent(*lent, true);
    }
  }
}

uint64_t Core::pack_target() const {
  return disk_reserve(space()) / 4;
}

}  // namespace ckptfs

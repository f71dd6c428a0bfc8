#include "store/core.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "store/names/names.h"

namespace ckptfs {
namespace {

void make_first_index(const StoreFolder& folder) {
  Index::create(folder.os(), folder.index(), [&](Db& db) {
    const Time now = folder.os().now();
    names::insert(db, {.mode = S_IFDIR | 0755,
                       .uid = geteuid(),
                       .gid = getegid(),
                       .atime = now,
                       .mtime = now,
                       .ctime = now});
    db.run("UPDATE inodes SET links = 2 WHERE id = ?", {kRootIno});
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
      packs(folder),
      decoder(index, packs),
      cache([this](BlockId id) { return decoder.decode(id); }, options.cache_bytes,
            options.threads),
      contents({folder, index, decoder, cache, remote_files, options.read_only}),
      workers(options.threads, ThreadPool::Priority::low),
      retention{options.keep.value_or(index.read()->setting("keep")),
                options.trash.value_or(index.read()->setting("trash"))} {}

uint64_t Core::reserve(const DiskSpace& space) {
  return std::clamp(space.total / 16, 2 * kMiB, 256 * kMiB);
}

uint64_t Core::pack_target() const {
  return reserve(os().space(folder.path())) / 4;
}

}  // namespace ckptfs

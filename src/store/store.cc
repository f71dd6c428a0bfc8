#include "store/store.h"

#include <algorithm>

#include "store/blocks/block_writer.h"
#include "store/health/suspects.h"
#include "store/usage.h"

namespace ckptfs {

Store::Store(const std::string& path, const StoreOptions& requested) : Core(path, requested) {
  if (options.make_remote_files) remote_files = options.make_remote_files(*this);
  if (!options.read_only) recover();
  upkeep_ = std::make_unique<Upkeep>(*this);
}

Store::~Store() {
  keep_suspects_of_reads(*this);
}

void Store::recover() {
  // A copy of the store may have left out its empty folders.
  os().make_directory(folder.packs());
  os().make_directory(folder.staging());
  BlockWriter::discard_unsealed(folder, index, packs);
  contents.recover();
  // From here on, the index can be rebuilt.
  if (!os().exists(folder.journal())) index.sync();
  if (!options.keep && !options.trash) return;
  index.write([&](Db& db) {
    db.set_setting("keep", retention.keep);
    db.set_setting("trash", retention.trash);
  });
}

Status Store::status() {
  Status status = measure_usage(*this);
  status.throttling = upkeep_->is_throttling();
  status.blocks_decoded = cache.blocks_decoded();
  status.errors = upkeep_->errors();
  const auto is_still_used = [&](BlockId id) {
    const std::optional<BlockRecord> record = block_table::find(*index.read(), id);
    return record && record->uses > 0;
  };
  if (std::ranges::any_of(cache.unreadable_blocks(), is_still_used)) {
    status.errors.emplace_back("a read has met damaged data; `ckptfs verify` names the files");
  }
  return status;
}

}  // namespace ckptfs

#include "store/core/usage.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>

namespace ckptfs {
namespace {

constexpr uint64_t kLargeFile = kMiB;
constexpr size_t kMostUncodedListed = 100;

// Counts the stored bytes that only a growing set of contents needs.
class Tally {
 public:
  explicit Tally(Db& db) : db_(db) {}

  // Returns how much more is needed by the set alone once these are in it.
  uint64_t add(const std::vector<ContentId>& contents) {
    uint64_t bytes = 0;
    for (const ContentId id : contents) {
      if (!contents_.insert(id).second) continue;
      const IndexView index(db_);
      const std::optional<ContentInfo> content = index.content(id);
      if (!content) continue;
      const ContentInfo::State state = content->state;
      if (state == ContentInfo::State::staged) bytes += content_table::size(db_, id);
      if (state != ContentInfo::State::packed) continue;
      const std::vector<BlockId> blocks = index.manifest(id).value().all_blocks();
      for (const BlockId block : std::set(blocks.begin(), blocks.end())) {
        const std::optional<BlockRecord> record = block_table::find(db_, block);
        if (record && ++uses_[block] == record->uses) bytes += record->stored;
      }
    }
    return bytes;
  }

 private:
  Db& db_;
  std::set<ContentId> contents_;
  std::unordered_map<BlockId, uint64_t> uses_;
};

void measure_history(Db& db, Status& status) {
  const std::vector<ContentId> trash = content_table::retired(db, true);
  const std::vector<ContentId> versions = content_table::retired(db, false);
  Tally tally(db);
  status.trash_files = trash.size();
  status.trash_bytes = tally.add(trash);
  status.version_files = versions.size();
  status.version_bytes = tally.add(versions);
  std::vector<ContentId> kept;
  for (const auto& file : content_table::kept_weights(db)) kept.push_back(file.content);
  status.kept_files = kept.size();
  status.kept_bytes = tally.add(kept);
}

std::vector<UncodedFile> uncoded_files(Db& db) {
  std::vector<UncodedFile> files;
  for (const auto& [id, size, problem] :
       content_table::uncoded(db, kLargeFile, kMostUncodedListed)) {
    files.push_back({IndexView(db).path_of_content(id).value_or(""), size,
                     problem.empty() ? "its format is not one that ckptfs reads" : problem});
  }
  return files;
}

}  // namespace

uint64_t bytes_needed_only_by(Core& core, const std::vector<ContentId>& contents) {
  return Tally(*core.index.read()).add(contents);
}

Status measure_usage(Core& core) {
  Status status;
  {
    const auto db = core.index.read();
    const content_table::Totals totals = content_table::totals(*db);
    status.files = totals.files;
    status.logical_bytes = totals.bytes;
    status.remote_only_bytes = totals.remote_bytes;
    for (const ContentId id : content_table::staged(*db)) {
      // A file that is being written has grown since it was recorded.
      const content_table::StagedRow row = content_table::staged_row(*db, id).value();
      const auto held = core.contents.find_held(id);
      const auto staged = held ? held->staged() : nullptr;
      const Overlay now = staged ? staged->overlay() : row.overlay;
      status.logical_bytes += content_table::named_holders(*db, id) * (now.size - row.overlay.size);
      status.pending_bytes += unpacked_bytes(IndexView(*db), now, row.parent);
      ++status.pending_files;
    }
    measure_history(*db, status);
    status.uncoded = uncoded_files(*db);
  }
  status.stored_bytes = core.os().disk_usage(core.folder.path());
  return status;
}

}  // namespace ckptfs

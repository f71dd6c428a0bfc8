#include "store/health.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "store/blocks/manifest.h"
#include "store/index/index.h"
#include "store/packs/pack.h"
#include "store/packs/pack_parity.h"
#include "store/tables/block_table.h"
#include "store/tables/content_table.h"

namespace ckptfs {
namespace {

std::optional<PackTable> sound_table(const StoreFolder& folder, PackId id) {
  try {
    PackTable table = read_pack_table(*folder.os().open(folder.pack(id), Os::Open::read));
    if (table.id == id) return table;
  } catch (const Error& error) {
    if (!error.is_unreadable()) throw;
  }
  return std::nullopt;
}

uint64_t id_in_packs(const StoreFolder& folder) {
  for (const PackId id : folder.numbered_files(folder.packs())) {
    if (const auto table = sound_table(folder, id)) return table->store_id;
  }
  return folder.os().now();
}

bool has_sound_index(const StoreFolder& folder) {
  try {
    Index index(folder, true);
    return !index.check_database() &&
           Journal(folder).scan(nullptr).epoch <= index.read()->setting("epoch");
  } catch (const Error& error) {
    if (!error.is_unreadable()) throw;
    return false;
  }
}

class Rebuilder {
 public:
  Rebuilder(const StoreFolder& folder, std::vector<std::string>& notes)
      : folder_(folder), os_(folder.os()), notes_(notes) {}

  void run() {
    const Journal::Scan scan = Journal(folder_).scan(nullptr);
    if (scan.epoch == 0) {
      fail_damaged(
          "the index and the journal of {} are both lost, so its files cannot be put together; "
          "bring either back from a backup",
          folder_.path());
    }
    const bool is_cut = scan.whole_size != scan.file_size;
    const std::string draft = StoreFolder::draft_of(folder_.index());
    Index::create(os_, draft, [&](Db& db) {
      Journal(folder_).scan(&db);
      db.set_setting("journal_size", 0);
      add_packs(db);
      count_uses(db);
      drop_unreachable_blocks(db);
      find_unclaimed_files(db, is_cut);
    });
    if (is_cut) notes_.emplace_back("the journal ends early, so the latest changes may be missing");
    for (const std::string& path : unusable_) notes_.push_back("moved aside " + set_aside(path));
    // The old log must be gone for good before the new index can meet it.
    for (const std::string& path : {folder_.index(), StoreFolder::log_of(folder_.index())}) {
      if (os_.exists(path)) set_aside(path);
    }
    os_.sync_directory(folder_.path());
    os_.rename(draft, folder_.index());
    os_.sync_directory(folder_.path());
    notes_.emplace_back("rebuilt the index from the journal and the packs");
  }

 private:
  void add_packs(Db& db) {
    BlockId last_block = db.setting("last_block");
    for (const PackId id : folder_.numbered_files(folder_.packs())) {
      std::optional<PackTable> table = sound_table(folder_, id);
      if (!table && mend_pack(id)) table = sound_table(folder_, id);
      if (!table || table->store_id != folder_.id()) {
        unusable_.push_back(folder_.pack(id));
        continue;
      }
      uint64_t abandoned = 0;
      pack_table::insert(db, id);
      for (const BlockRecord& record : table->records) {
        last_block = std::max(last_block, record.id);
        if (record.size == 0) {
          abandoned += record.stored;
        } else if (block_table::find(db, record.id)) {
          block_table::replace(db, record);
        } else {
          block_table::insert(db, record);
        }
      }
      pack_table::seal(db, id, os_.open(folder_.pack(id), Os::Open::read)->size(), abandoned);
    }
    db.set_setting("last_block", last_block);
  }

  bool mend_pack(PackId id) {
    const auto mending = plan_mending(folder_, id, *os_.open(folder_.pack(id), Os::Open::read));
    if (!mending || !mending->finds_damage()) return false;
    write_back(folder_, id, *mending);
    notes_.push_back(fmt::format("mended the table of {} from its parity", folder_.pack(id)));
    return true;
  }

  static void count_uses(Db& db) {
    const IndexView index(db);
    for (const ContentId id : content_table::local(db)) {
      if (index.content(id).value().state != ContentInfo::State::packed) continue;
      block_table::add_uses(db, index.manifest(id).value().all_blocks(), 1);
    }
  }

  // Packs still describe blocks that were collected, and their bases may be gone.
  static void drop_unreachable_blocks(Db& db) {
    for (const BlockId id : block_table::unreachable(db))
      block_table::erase(db, block_table::get(db, id));
  }

  // Opening the store would delete these as leftovers, but they may be what the journal missed.
  void find_unclaimed_files(Db& db, bool journal_is_cut) {
    for (const uint64_t id : folder_.numbered_files(folder_.staging())) {
      if (!IndexView(db).content(id)) unusable_.push_back(folder_.staged(id));
    }
    if (!journal_is_cut) return;
    for (const PackId id : pack_table::without_blocks(db)) {
      unusable_.push_back(folder_.pack(id));
      pack_table::erase(db, id);
    }
  }

  // Returns the new path.
  std::string set_aside(const std::string& path) {
    std::string name = path.substr(folder_.path().size() + 1);
    std::ranges::replace(name, '/', '-');
    std::string target = fmt::format("{}/{}-{}", folder_.damaged(), os_.now() / kSecond, name);
    os_.make_directory(folder_.damaged());
    os_.rename(path, target);
    os_.sync_directory(folder_.damaged());
    return target;
  }

  const StoreFolder& folder_;
  Os& os_;
  std::vector<std::string>& notes_;
  std::vector<std::string> unusable_;
};

}  // namespace

std::vector<std::string> repair_unopened_store(const std::string& path, Os& os) {
  std::vector<std::string> notes;
  if (StoreFolder::repair_format(path, os, id_in_packs)) {
    notes.emplace_back("wrote the format file anew");
  }
  const StoreFolder folder(path, {.os = &os}, {});
  os.make_directory(folder.packs());
  os.make_directory(folder.staging());
  if (!has_sound_index(folder)) Rebuilder(folder, notes).run();
  return notes;
}

}  // namespace ckptfs

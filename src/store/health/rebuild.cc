#include "store/health/rebuild.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "store/blocks/pack.h"
#include "store/contents/manifest.h"
#include "store/index/index.h"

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
      const std::optional<PackTable> table = sound_table(folder_, id);
      if (!table || table->store_id != folder_.id()) {
        unusable_.push_back(folder_.pack(id));
        continue;
      }
      uint64_t abandoned = 0;
      db.run("INSERT INTO packs VALUES (?, ?, 0)",
             {id, os_.open(folder_.pack(id), Os::Open::read)->size()});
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
      db.run("UPDATE packs SET dead = dead + ? WHERE id = ?", {abandoned, id});
    }
    db.set_setting("last_block", last_block);
  }

  static void count_uses(Db& db) {
    for (Rows rows = db.query("SELECT manifest FROM contents WHERE NOT staged AND remote IS NULL");
         rows.next();) {
      block_table::add_uses(db, Manifest::parse(rows.blob(0)).all_blocks(), 1);
    }
  }

  // Packs still describe blocks that were collected, and their bases may be gone.
  static void drop_unreachable_blocks(Db& db) {
    const std::vector<BlockId> unreachable = db.numbers(
        "WITH RECURSIVE needed (id) AS (SELECT id FROM blocks WHERE uses > 0 "
        "UNION SELECT base FROM blocks JOIN needed USING (id) "
        "UNION SELECT extra FROM blocks JOIN needed USING (id)) "
        "SELECT id FROM blocks WHERE id NOT IN needed");
    for (const BlockId id : unreachable) block_table::erase(db, block_table::get(db, id));
  }

  // Opening the store would delete these as leftovers, but they may be what the journal missed.
  void find_unclaimed_files(Db& db, bool journal_is_cut) {
    for (const uint64_t id : folder_.numbered_files(folder_.staging())) {
      if (db.number("SELECT 1 FROM contents WHERE id = ?", {id}) == 0) {
        unusable_.push_back(folder_.staged(id));
      }
    }
    if (!journal_is_cut) return;
    constexpr std::string_view kEmpty = "NOT EXISTS (SELECT 1 FROM blocks WHERE pack = packs.id)";
    for (const PackId id : db.numbers(fmt::format("SELECT id FROM packs WHERE {}", kEmpty))) {
      unusable_.push_back(folder_.pack(id));
      db.run("DELETE FROM packs WHERE id = ?", {id});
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

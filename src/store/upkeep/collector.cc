#include "store/upkeep/collector.h"

#include <algorithm>

#include "base/log.h"
#include "store/blocks/block_writer.h"
#include "store/names/names.h"
#include "store/packing/family_table.h"
#include "store/upkeep/rebase.h"

namespace ckptfs {
namespace {

// Keeps each transaction short, for the writers that wait behind it and for a full disk.
constexpr size_t kRowsPerTransaction = 512;
constexpr uint64_t kRoutineDeadPercent = 20;
constexpr uint64_t kThoroughDeadPercent = 1;

void in_slices(std::span<const uint64_t> ids, size_t most,
               const std::function<void(std::span<const uint64_t>)>& action) {
  for (size_t first = 0; first < ids.size(); first += most) {
    action(ids.subspan(first, std::min(most, ids.size() - first)));
  }
}

constexpr std::string_view kUnusedContent =
    "NOT EXISTS (SELECT 1 FROM inodes WHERE content = contents.id) AND "
    "id NOT IN (SELECT parent FROM contents WHERE staged)";

void erase_content(Db& db, ContentId id) {
  std::vector<BlockId> blocks;
  if (Rows row = db.query(
          "SELECT manifest FROM contents WHERE id = ? AND NOT staged AND remote IS NULL", {id});
      row.next()) {
    blocks = Manifest::parse(row.blob(0)).all_blocks();
  }
  block_table::add_uses(db, std::move(blocks), -1);
  db.run("DELETE FROM contents WHERE id = ?", {id});
}

}  // namespace

void Collector::collect(Effort effort, const Heartbeat& heartbeat) {
  BlockWriter::discard_unsealed(core_.folder, core_.index, core_.packs);
  release_files();
  const auto sweep = [&] {
    erase_unused_blocks();
    remove_empty_packs();
  };
  sweep();
  // Rewriting needs room, and each step may make the room that the other lacks.
  std::exception_ptr out_of_space;
  const auto rewrite = [&](const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& error) {
      if (!error.is_out_of_space()) throw;
      out_of_space = std::current_exception();
    }
  };
  const auto compact = [&] { rewrite([&] { compact_packs(effort, heartbeat); }); };
  if (effort == Effort::thorough ||
      (effort == Effort::routine && core_.index.read()->setting("rebase_due") != 0)) {
    rewrite([&] {
      rebase_survivors(core_, effort == Effort::thorough, fruitless_rebases_, heartbeat, [&] {
        sweep();
        const DiskSpace space = core_.os().space(core_.folder.path());
        if (space.available < 2 * Core::reserve(space)) compact();
      });
      core_.index.write([](Db& db) { db.set_setting("rebase_due", 0); });
    });
  }
  compact();
  if (out_of_space) std::rethrow_exception(out_of_space);
}

void Collector::release_files() {
  waiting_for_readers_ = false;
  erase_nameless_inodes();
  bool erased = false;
  // Erasing an edit may free the version beneath it.
  while (erase_unused_contents()) erased = true;
  if (erased) {
    core_.index.write([](Db& db) {
      family_table::prune(db);
      db.set_setting("rebase_due", 1);
    });
  }
  core_.contents.remove_stray_files();
}

void Collector::erase_nameless_inodes() {
  constexpr std::string_view kNameless =
      "links = 0 AND NOT EXISTS (SELECT 1 FROM history WHERE inode = inodes.id)";
  std::vector<Ino> nameless =
      core_.index.read()->numbers(fmt::format("SELECT id FROM inodes WHERE {}", kNameless));
  if (std::erase_if(nameless, [&](Ino ino) { return core_.pins.is_pinned(ino); }) > 0) {
    waiting_for_readers_ = true;
  }
  const std::string recheck = fmt::format("SELECT 1 FROM inodes WHERE id = ? AND {}", kNameless);
  in_slices(nameless, kRowsPerTransaction, [&](std::span<const Ino> slice) {
    const std::lock_guard gate(core_.pins.gate());
    core_.index.write([&](Db& db) {
      for (const Ino ino : slice) {
        if (!core_.pins.is_pinned(ino) && db.number(recheck, {ino}) != 0) names::erase(db, ino);
      }
    });
  });
}

bool Collector::erase_unused_contents() {
  // Only one who holds a content can give it a new reference, so the check after that one stands.
  std::vector<ContentId> unused =
      core_.index.read()->numbers(fmt::format("SELECT id FROM contents WHERE {}", kUnusedContent));
  if (std::erase_if(unused, [&](ContentId id) { return core_.contents.find_held(id); }) > 0) {
    waiting_for_readers_ = true;
  }
  const std::string recheck =
      fmt::format("SELECT 1 FROM contents WHERE id = ? AND {}", kUnusedContent);
  in_slices(unused, 8, [&](std::span<const ContentId> slice) {
    core_.index.write([&](Db& db) {
      for (const ContentId id : slice) {
        if (db.number(recheck, {id}) != 0) erase_content(db, id);
      }
    });
  });
  return !unused.empty();
}

void Collector::erase_unused_blocks() {
  // Each round frees the bases of the one before.
  while (true) {
    const std::vector<BlockId> unused = core_.index.read()->numbers(
        "SELECT id FROM blocks AS b WHERE uses = 0 "
        "AND NOT EXISTS (SELECT 1 FROM blocks WHERE base = b.id AND base != 0) "
        "AND NOT EXISTS (SELECT 1 FROM blocks WHERE extra = b.id AND extra != 0)");
    if (unused.empty()) return;
    in_slices(unused, kRowsPerTransaction, [&](std::span<const BlockId> slice) {
      core_.index.write([&](Db& db) {
        for (const BlockId id : slice) {
          block_table::erase(db, block_table::get(db, id));
          db.run("DELETE FROM remote_blocks WHERE block = ?", {id});
        }
      });
    });
  }
}

void Collector::remove_empty_packs() {
  const std::vector<PackId> empty = core_.index.read()->numbers(
      "SELECT id FROM packs WHERE size > 0 AND "
      "NOT EXISTS (SELECT 1 FROM blocks WHERE pack = packs.id)");
  if (empty.empty()) return;
  core_.index.write([&](Db& db) {
    for (const PackId id : empty) db.run("DELETE FROM packs WHERE id = ?", {id});
  });
  // No state that a crash can bring back may still need them.
  core_.index.sync();
  for (const PackId id : empty) {
    core_.os().remove(core_.folder.pack(id));
    core_.packs.close(id);
  }
}

void Collector::compact_packs(Effort effort, const Heartbeat& heartbeat) {
  const uint64_t percent = effort == Effort::thorough ? kThoroughDeadPercent : kRoutineDeadPercent;
  // The emptiest first: they need the least room and give back the most.
  const std::vector<PackId> wasteful = core_.index.read()->numbers(
      "SELECT id FROM packs WHERE size > 0 AND dead * 100 >= size * ? ORDER BY size - dead",
      {percent});
  if (wasteful.empty()) return;
  const uint64_t target = core_.pack_target();
  BlockWriter writer(core_.folder, core_.index, core_.packs, target);
  const auto commit = [&] {
    writer.seal([](Db&) {});
    remove_empty_packs();
  };
  uint64_t moved = 0;
  for (const PackId pack : wasteful) {
    const std::vector<BlockRecord> records = block_table::in_pack(*core_.index.read(), pack);
    uint64_t live = 0;
    for (const BlockRecord& record : records) live += record.stored;
    if (moved > 0 && (moved + live > target || writer.is_full())) {
      commit();
      moved = 0;
    }
    try {
      // A pack with a damaged block cannot be emptied, so moving the rest would gain nothing.
      for (const BlockRecord& record : records) core_.packs.payload(record);
    } catch (const Error& error) {
      if (!error.is_unreadable()) throw;
      log_error(fmt::format("not compacting a pack: {}", error.what()));
      continue;
    }
    for (const BlockRecord& record : records) {
      heartbeat(record.stored);
      writer.move(record);
    }
    moved += live;
  }
  commit();
}

}  // namespace ckptfs

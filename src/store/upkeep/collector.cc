#include "store/upkeep/collector.h"

#include <algorithm>

#include "base/log.h"
#include "store/packs/block_writer.h"
#include "store/tables/family_table.h"
#include "store/tables/feed_table.h"
#include "store/tables/names.h"
#include "store/upkeep/rebase.h"

namespace ckptfs {
namespace {

constexpr uint64_t kRoutineDeadPercent = 20;
constexpr uint64_t kThoroughDeadPercent = 1;

// Keeps each transaction short, for the writers that wait behind it. On a full disk it must also
// fit in the room that the index's log has.
size_t rows_at_once(const Core& core, size_t usual = 512) {
  const DiskSpace space = core.space();
  // A quota does not show in the free space, but the ballast goes when it is met.
  const bool has_room = space.available > disk_reserve(space) / 2 && core.folder.has_ballast();
  return has_room ? usual : divide_up(usual, 64);
}

void in_slices(std::span<const uint64_t> ids, size_t most,
               const std::function<void(std::span<const uint64_t>)>& action) {
  for (size_t first = 0; first < ids.size(); first += most) {
    action(ids.subspan(first, std::min(most, ids.size() - first)));
  }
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
        const DiskSpace space = core_.space();
        if (space.available < 2 * disk_reserve(space)) compact();
      });
      core_.index.write([](Db& db) { db.set_setting("rebase_due", 0); });
    });
  }
  compact();
  if (out_of_space) std::rethrow_exception(out_of_space);
  core_.index.write(feed_table::trim);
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

void Collector::release_staged(const std::vector<ContentId>& contents) {
  erase_nameless_inodes();
  in_slices(contents, rows_at_once(core_), [&](std::span<const ContentId> slice) {
    core_.index.write([&](Db& db) {
      for (const ContentId id : slice) {
        if (!core_.contents.find_held(id) && content_table::staged_row(db, id) &&
            content_table::is_unused(db, id)) {
          content_table::erase(db, id);
        }
      }
    });
  });
  core_.contents.remove_stray_files();
}

void Collector::erase_nameless_inodes() {
  std::vector<Ino> nameless = names_table::nameless(*core_.index.read());
  if (std::erase_if(nameless, [&](Ino ino) { return core_.pins.is_pinned(ino); }) > 0) {
    waiting_for_readers_ = true;
  }

  in_slices(nameless, rows_at_once(core_), [&](std::span<const Ino> slice) {
    const WriteLock gate(core_.pins.gate);
    core_.index.write([&](Db& db) {
      for (const Ino ino : slice) {
        if (!core_.pins.is_pinned(ino)) names_table::erase_if_nameless(db, ino);
      }
    });
  });
}

bool Collector::erase_unused_contents() {
  // Only one who holds a content can give it a new reference, so the check after that one stands.
  std::vector<ContentId> unused = content_table::unused(*core_.index.read());
  if (std::erase_if(unused, [&](ContentId id) { return core_.contents.find_held(id); }) > 0) {
    waiting_for_readers_ = true;
  }

  in_slices(unused, rows_at_once(core_, 8), [&](std::span<const ContentId> slice) {
    core_.index.write([&](Db& db) {
      for (const ContentId id : slice) {
        if (content_table::is_unused(db, id)) content_table::erase(db, id);
      }
    });
  });
  return !unused.empty();
}

void Collector::erase_unused_blocks() {
  // Each round frees the bases of the one before.
  while (true) {
    const std::vector<BlockId> unused = block_table::unneeded(*core_.index.read());
    if (unused.empty()) return;
    in_slices(unused, rows_at_once(core_), [&](std::span<const BlockId> slice) {
      core_.index.write([&](Db& db) {
        for (const BlockId id : slice) block_table::erase(db, block_table::get(db, id));
      });
    });
  }
}

void Collector::remove_empty_packs() {
  const std::vector<PackId> empty = pack_table::without_blocks(*core_.index.read());
  if (empty.empty()) return;
  core_.index.write([&](Db& db) {
    for (const PackId id : empty) pack_table::erase(db, id);
  });
  // No state that a crash can bring back may still need them.
  core_.index.sync();
  for (const PackId id : empty) {
    core_.os().remove(core_.folder.pack(id));
    core_.os().remove(core_.folder.parity(id));
    core_.packs.close(id);
  }
}

void Collector::compact_packs(Effort effort, const Heartbeat& heartbeat) {
  const uint64_t percent = effort == Effort::thorough ? kThoroughDeadPercent : kRoutineDeadPercent;
  // The emptiest first: they need the least room and give back the most.
  const std::vector<PackId> wasteful = pack_table::wasteful(*core_.index.read(), percent);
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

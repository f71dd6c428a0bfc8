#include "store/health/verify.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "store/health/suspects.h"
#include "store/names/history.h"
#include "store/names/names.h"

namespace ckptfs {
namespace {

// Runs `read`, and returns what was wrong with the bytes that it met, if anything.
std::optional<std::string> damage_met_by(const std::function<void()>& read) {
  try {
    read();
    return std::nullopt;
  } catch (const Error& error) {
    if (!error.is_unreadable()) throw;
    return error.what();
  }
}

bool has_lost_bytes(const formats::Tensor& tensor, const RangeSet& lost) {
  return !lost.inside({tensor.offset, tensor.offset + tensor.span()}).empty();
}

class Verifier {
 public:
  Verifier(Store& store, Progress progress) : store_(store), progress_(std::move(progress)) {}

  HealthReport run(bool repair) {
    if (const auto problem = store_.index.check_database()) {
      report_.problems.push_back(*problem);
      return report_;
    }
    if (!store_.index.check_journal(repair)) {
      (repair ? report_.repairs : report_.problems)
          .emplace_back(repair ? "wrote the journal anew" : "the journal is damaged");
    }
    total_ = store_.index.read()->number("SELECT sum(size) FROM blocks");
    const auto packs = store_.index.read()->numbers("SELECT id FROM packs WHERE size > 0");
    for (const PackId pack : packs) check_pack(pack, repair);
    keep_suspects(store_, bad_blocks_);
    const auto contents =
        store_.index.read()->numbers("SELECT id FROM contents WHERE remote IS NULL");
    for (const ContentId content : contents) check_content(content);
    std::ranges::stable_sort(report_.damaged, natural_less, &DamagedFile::path);
    return report_;
  }

 private:
  void check_pack(PackId pack, bool repair) {
    const std::string path = store_.folder.pack(pack);
    store_.packs.close(pack);
    const auto problem = damage_met_by([&] {
      if (!store_.os().exists(path)) fail_damaged("it is missing");
      const auto file = store_.os().open(path, Os::Open::read);
      file->forget_cached();
      const PackTable table = read_pack_table(*file);
      if (table.id != pack || table.store_id != store_.folder.id()) {
        fail_damaged("it has been replaced by another pack");
      }
      for (const BlockRecord& record : table.records) store_.packs.payload(record);
    });
    const size_t bad_before = bad_blocks_.size();
    check_blocks(block_table::in_pack(*store_.index.read(), pack));
    if (!problem) return;
    if (repair && bad_blocks_.size() == bad_before) {
      // Its blocks are sound, so compaction can move them to a new pack.
      store_.index.write(
          [&](Db& db) { db.run("UPDATE packs SET dead = size WHERE id = ?", {pack}); });
      report_.repairs.push_back(fmt::format("moved the blocks out of {}", path));
    } else {
      report_.problems.push_back(fmt::format("{}: {}", path, *problem));
    }
  }

  void check_blocks(const std::vector<BlockRecord>& records) {
    report_.blocks += records.size();
    store_.workers.for_each(records.size(), [&](size_t index) {
      const BlockRecord& record = records[index];
      const bool is_bad = damage_met_by([&] { store_.decoder.decode(record.id); }).has_value();
      const std::lock_guard lock(mutex_);
      if (is_bad) bad_blocks_.insert(record.id);
      if (progress_) progress_(done_ += record.size, total_);
    });
  }

  RangeSet lost_ranges(const Content& content) {
    RangeSet lost;
    if (const auto manifest = content.manifest()) {
      const auto db = store_.index.read();
      for (size_t block = 0; block < manifest->blocks.size(); ++block) {
        const BlockId id = manifest->blocks[block];
        if (id == 0 || (!bad_blocks_.contains(id) && block_table::find(*db, id))) continue;
        for (const Range& range : manifest->map.ranges(block)) lost.add(range);
      }
      return lost;
    }
    for (uint64_t offset = 0; offset < content.size(); offset += kMiB) {
      if (damage_met_by([&] { content.read_slices(offset, kMiB, nullptr); })) {
        lost.add({offset, std::min(content.size(), offset + kMiB)});
      }
    }
    return lost;
  }

  void check_content(ContentId id) {
    const std::shared_ptr<Content> content = store_.contents.open(id);
    const RangeSet lost = lost_ranges(*content);
    ++report_.files;
    if (lost.total() == 0) return;
    DamagedFile file{.size = content->size(), .lost_bytes = lost.total()};
    damage_met_by([&] {
      const auto layout = content->layout();
      for (const formats::Tensor& tensor : layout->tensors) {
        if (has_lost_bytes(tensor, lost)) file.tensors.push_back(tensor.name);
      }
    });
    const auto db = store_.index.read();
    for (const Ino ino : db->numbers("SELECT id FROM inodes WHERE content = ?", {id})) {
      const auto add = [&](std::string path, bool is_history) {
        file.path = std::move(path);
        file.is_history = is_history;
        report_.damaged.push_back(file);
      };
      for (std::string& path : names::paths_of(*db, ino)) add(std::move(path), false);
      Rows old = db->query("SELECT path FROM history WHERE inode = ?", {ino});
      while (old.next()) add(old.text(0), true);
    }
  }

  Store& store_;
  const Progress progress_;
  HealthReport report_;
  std::mutex mutex_;
  std::set<BlockId> bad_blocks_;
  uint64_t done_ = 0;
  uint64_t total_ = 0;
};

}  // namespace

HealthReport verify_store(Store& store, bool repair, const Progress& progress) {
  if (repair && store.options.read_only) fail(EROFS, "the store is open read-only");
  HealthReport report;
  store.upkeep().while_paused([&] { report = Verifier(store, progress).run(repair); });
  if (!report.repairs.empty()) store.upkeep().collect(false, {});
  return report;
}

}  // namespace ckptfs

#include "store/tables/family_table.h"

#include <algorithm>
#include <map>

namespace ckptfs::family_table {
namespace {

constexpr size_t kRecentMembers = 96;
constexpr size_t kOlderProbes = 12;
constexpr size_t kNamesakes = 4;
constexpr size_t kShortlist = 5;
constexpr size_t kFamiliesPerKey = 4;

// The members of one family that have been weighed against one sketch.
class Search {
 public:
  Search(Db& db, const Signature& signature) : db_(db), signature_(signature) {}

  // Weighs the `count` newest members up to `last`. Returns the oldest of them, or 0.
  ContentId weigh(ContentId last, size_t count) {
    ContentId oldest = 0;
    Rows rows = db_.query(
        "SELECT id, sketch FROM contents WHERE family = ? AND id <= ? ORDER BY id DESC LIMIT ?",
        {signature_.family, last, count});
    while (rows.next()) {
      oldest = rows.number(0);
      distances_.emplace(oldest, sketch_distance(signature_.sketch, rows.blob(1)));
    }
    return oldest;
  }

  // Weights drift steadily, so the distance falls towards the save that a run resumed from.
  void descend(ContentId first, ContentId last) {
    ContentId stride = std::max<ContentId>(1, (last - first) / kOlderProbes);
    for (ContentId id = first; id < last; id += stride) weigh(id, 1);
    while (stride > 1 && ranked().front() < last) {
      const ContentId best = ranked().front();
      stride = (stride + 1) / 2;
      weigh(best + stride, 2);
      if (best > stride) weigh(best - stride, 2);
    }
  }

  // Nearest first, and of equals the newest.
  std::vector<ContentId> ranked() const {
    std::vector<std::pair<uint64_t, ContentId>> order;
    order.reserve(distances_.size());
    for (const auto& [id, distance] : distances_) order.emplace_back(distance, ~id);
    const size_t count = std::min(kShortlist, order.size());
    std::partial_sort(order.begin(), order.begin() + static_cast<ptrdiff_t>(count), order.end());
    std::vector<ContentId> ids;
    for (const auto& [distance, inverted_id] : std::span(order).first(count)) {
      // Further off than the sketch's noise explains.
      if (distance > order.front().first * 9 / 8 + 10) break;
      ids.push_back(~inverted_id);
    }
    return ids;
  }

 private:
  Db& db_;
  const Signature& signature_;
  std::map<ContentId, uint64_t> distances_;
};

}  // namespace

void enrol(Db& db, ContentId content, const Signature& signature,
           const std::vector<RegionKeys>& keys) {
  db.run("UPDATE contents SET family = ?, name_key = ?, sketch = ? WHERE id = ?",
         {signature.family, signature.name_key, signature.sketch, content});
  // Keys are listed once a family, not once a save.
  if (db.run("INSERT OR IGNORE INTO families VALUES (?)", {signature.family}) == 0) return;
  for (const RegionKeys& region : keys) {
    for (const uint32_t key : region) {
      if (key == 0) continue;
      db.run("INSERT OR IGNORE INTO family_keys VALUES (?, ?, ?)",
             {key, content, signature.family});
    }
  }
}

void prune(Db& db) {
  const uint64_t emptied = db.run(
      "DELETE FROM families WHERE NOT EXISTS (SELECT 1 FROM contents WHERE family = families.id)");
  if (emptied > 0) db.run("DELETE FROM family_keys WHERE family NOT IN (SELECT id FROM families)");
}

std::vector<ContentId> nearest(Db& db, const Signature& signature,
                               const std::vector<ContentId>& hints) {
  Search search(db, signature);
  const ContentId recent = search.weigh(INT64_MAX, kRecentMembers);
  if (recent == 0) return {};
  const ContentId first =
      db.number("SELECT min(id) FROM contents WHERE family = ?", {signature.family});
  if (first < recent) {
    for (const auto& ids : {hints, newest_namesakes(db, signature.name_key, kNamesakes)}) {
      for (const ContentId id : ids) {
        if (id < recent) search.weigh(id, 1);
      }
    }
    search.descend(first, recent);
  }
  return search.ranked();
}

std::vector<uint64_t> with_key(Db& db, uint32_t key) {
  return db.numbers("SELECT family FROM family_keys WHERE key = ? ORDER BY since DESC LIMIT ?",
                    {key, kFamiliesPerKey});
}

std::vector<ContentId> newest_members(Db& db, uint64_t family, size_t count) {
  return db.numbers("SELECT id FROM contents WHERE family = ? ORDER BY id DESC LIMIT ?",
                    {family, count});
}

std::vector<ContentId> newest_namesakes(Db& db, uint64_t name_key, size_t count) {
  return db.numbers("SELECT id FROM contents WHERE name_key = ? ORDER BY id DESC LIMIT ?",
                    {name_key, count});
}

}  // namespace ckptfs::family_table

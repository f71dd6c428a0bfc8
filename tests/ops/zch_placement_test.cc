#include "ops/transfer/zch_placement.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace ckptfs::ops {
namespace {

using IdTable = std::vector<int64_t>;

RowValues values_in(const IdTable& table) {
  return [&table](uint64_t first, std::span<int64_t> out) {
    for (size_t i = 0; i < out.size(); ++i) out[i] = table.at(first + i);
  };
}

// As training does it: the row with that id, or else the first empty one.
std::optional<uint64_t> probe_for(const ZchGeometry& geometry, const IdTable& table, int64_t id) {
  const uint64_t first = geometry.first_row(id).value_or(0);
  const uint64_t start = first - first % geometry.bucket_rows();
  for (uint64_t step = 0; step < geometry.max_probe; ++step) {
    const uint64_t row = start + (first - start + step) % geometry.probed_rows();
    if (table[row] == id || table[row] == kNoId) return row;
  }
  return std::nullopt;
}

bool insert_id(const ZchGeometry& geometry, IdTable& table, int64_t id) {
  const auto row = probe_for(geometry, table, id);
  if (row) table[*row] = id;
  return row.has_value();
}

TEST(ZchPlacement, HashesAsMurmurHash3Does) {
  EXPECT_EQ(zch_hash(0), 0xffd8b21eb0d00460);
  EXPECT_EQ(zch_hash(1), 0xd6290c3e64a73f15);
  EXPECT_EQ(zch_hash(INT64_MAX), 0x771c5084ba30e7d7);
}

TEST(ZchPlacement, FullTablesStayFindableAndLoseNoMoreThanInsertion) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 400; ++round) {
    const ZchGeometry from{.rows = 120, .buckets = 4, .max_probe = 1 + random() % 40};
    const ZchGeometry to{.rows = 3 * (1 + random() % 60),
                         .buckets = 3,
                         .max_probe = 1 + random() % 50,
                         .reserved_percent = round % 2 == 0 ? 0.0 : 15.0};
    IdTable source(from.rows, kNoId);
    for (uint64_t i = random() % 200; i > 0; --i) {
      insert_id(from, source, static_cast<int64_t>(random()));
    }
    const RowPlacement placed = place_ids(from, to, values_in(source), values_in(source));
    ASSERT_EQ(placed.census.strays, 0);
    IdTable target(to.rows, kNoId);
    IdTable inserted(to.rows, kNoId);
    uint64_t lost = 0;
    uint64_t lost_by_insertion = 0;
    for (size_t row = 0; row < source.size(); ++row) {
      if (source[row] == kNoId) continue;
      lost_by_insertion += insert_id(to, inserted, source[row]) ? 0 : 1;
      lost += placed.new_rows[row] == kNoRow ? 1 : 0;
      if (placed.new_rows[row] != kNoRow) target.at(placed.new_rows[row]) = source[row];
    }
    for (size_t row = 0; row < source.size(); ++row) {
      if (placed.new_rows[row] == kNoRow) continue;
      ASSERT_EQ(probe_for(to, target, source[row]), placed.new_rows[row]);
      ASSERT_EQ(target[placed.new_rows[row]], source[row]);
    }
    ASSERT_EQ(placed.dropped, lost);
    ASSERT_LE(lost, lost_by_insertion);
  }
}

TEST(ZchPlacement, ARepeatedIdMovesFromTheRowThatALookupFinds) {
  const ZchGeometry geometry{.rows = 8, .buckets = 1};
  int64_t id = 0;
  while (geometry.first_row(id) != 7) ++id;
  IdTable source(8, kNoId);
  source[7] = source[1] = id;
  const RowPlacement placed = place_ids(geometry, geometry, values_in(source), {});
  EXPECT_EQ(placed.census.ids, 1);
  EXPECT_EQ(placed.new_rows[7], 7);
  EXPECT_EQ(placed.new_rows[1], kNoRow);
}

}  // namespace
}  // namespace ckptfs::ops

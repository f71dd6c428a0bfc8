#pragma once

// Where FBGEMM looks for an id in a multi-probe zero-collision hash table, and how to fill a table
// so that it finds them. Thread-safe.

#include <functional>
#include <optional>
#include <vector>

#include "base/bytes.h"

namespace ckptfs::ops {

inline constexpr int64_t kNoId = -1;
inline constexpr uint32_t kNoRow = UINT32_MAX;

uint64_t zch_hash(int64_t id);

// `rows` is below kNoRow and a multiple of `buckets`, and no count is 0.
struct ZchGeometry {
  uint64_t rows = 0;
  uint64_t buckets = 0;
  uint64_t input_hash_size = 0;
  uint64_t max_probe = 128;
  double reserved_percent = 0;  // below 100

  uint64_t bucket_rows() const { return rows / buckets; }
  // The rows at the front of each bucket that can hold ids.
  uint64_t probed_rows() const;
  // The first row that is probed. None if the id lies outside `input_hash_size`.
  std::optional<uint64_t> first_row(int64_t id) const;
};

// Fills `out` with one value for each row from `first` on.
using RowValues = std::function<void(uint64_t first, std::span<int64_t> out)>;

struct IdCensus {
  uint64_t ids = 0;     // without those that an earlier probed row repeats
  uint64_t strays = 0;  // ids that a lookup would not find
  int64_t first_stray = 0;
  uint64_t first_stray_row = 0;
};

// Looks up each row's id, in bounded memory, and visits those that lead to their own row.
IdCensus find_ids(const ZchGeometry& table, const RowValues& ids,
                  const std::function<void(uint64_t row, int64_t id)>& visit = {});

struct RowPlacement {
  IdCensus census;
  uint64_t dropped = 0;
  std::vector<uint32_t> new_rows;  // for each row of the source, or kNoRow
};

// Fits as many ids as any order of insertion could. Of those that compete for too few rows, the one
// with the least `recency`, which may be empty, is dropped. It takes 4 bytes for each row of either
// table, and 4 more for each of the source's if any is dropped.
RowPlacement place_ids(const ZchGeometry& source, const ZchGeometry& target, const RowValues& ids,
                       const RowValues& recency);

}  // namespace ckptfs::ops

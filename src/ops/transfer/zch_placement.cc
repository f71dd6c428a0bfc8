#include "ops/transfer/zch_placement.h"

#include <algorithm>
#include <deque>
#include <utility>

namespace ckptfs::ops {
namespace {

constexpr uint64_t kIdsAtOnce = uint64_t{1} << 18;

uint64_t murmur_finish(uint64_t value) {
  value = (value ^ (value >> 33)) * 0xff51afd7ed558ccd;
  value = (value ^ (value >> 33)) * 0xc4ceb9fe1a85ec53;
  return value ^ (value >> 33);
}

// Linear probing as a queue: a sweep over a bucket's rows gives each to the id that has waited
// longest. That leaves no empty row on any id's way, which training would take for the id's
// absence.
class BucketFiller {
 public:
  BucketFiller(const ZchGeometry& source, const ZchGeometry& target, const RowValues& recency,
               RowPlacement& result)
      : target_(target),
        probed_(target.probed_rows()),
        reach_(std::min(target.max_probe, probed_)),
        read_recency_(recency),
        result_(result),
        last_arrival_(target.rows, kNoRow) {
    result_.new_rows.assign(source.rows, kNoRow);
  }

  // Until the sweep, new_rows links the ids that start at one row.
  void add(uint64_t row, int64_t id) {
    const auto first = target_.first_row(id);
    if (first) {
      result_.new_rows[row] = std::exchange(last_arrival_[*first], static_cast<uint32_t>(row));
    } else {
      ++result_.dropped;
    }
  }

  void fill(uint64_t bucket) {
    const uint64_t start = bucket * target_.bucket_rows();
    // Those still waiting at the end wrap around, so the first rows are held for them.
    uint64_t held = 0;
    for (uint64_t left = 0; (left = waiting_at_end(start, held)) != held;) held = left;
    std::deque<uint32_t> waiting;
    for (uint64_t i = 0; i < probed_; ++i) {
      const uint64_t ahead = held - std::min(held, i);
      for (uint32_t row = last_arrival_[start + i]; row != kNoRow;) {
        waiting.push_back(row);
        row = std::exchange(result_.new_rows[row], kNoRow);
        if (ahead + waiting.size() > reach_) drop_oldest(waiting);
      }
      if (ahead > 0 || waiting.empty()) continue;
      result_.new_rows[waiting.front()] = static_cast<uint32_t>(start + i);
      waiting.pop_front();
    }
    for (size_t i = 0; i < waiting.size(); ++i) {
      result_.new_rows[waiting[i]] = static_cast<uint32_t>(start + i);
    }
  }

 private:
  uint64_t waiting_at_end(uint64_t start, uint64_t waiting) const {
    for (uint64_t i = 0; i < probed_; ++i) {
      for (uint32_t row = last_arrival_[start + i]; row != kNoRow; row = result_.new_rows[row]) {
        ++waiting;
      }
      waiting = std::clamp<uint64_t>(waiting, 1, reach_) - 1;
    }
    return waiting;
  }

  void drop_oldest(std::deque<uint32_t>& waiting) {
    ++result_.dropped;
    if (!read_recency_) return waiting.pop_back();
    if (recency_.empty()) load_recency();
    waiting.erase(
        std::ranges::min_element(waiting, {}, [&](uint32_t row) { return recency_[row]; }));
  }

  void load_recency() {
    const uint64_t rows = result_.new_rows.size();
    recency_.reserve(rows);
    std::vector<int64_t> values;
    for (uint64_t first = 0; first < rows; first += kIdsAtOnce) {
      values.resize(std::min(kIdsAtOnce, rows - first));
      read_recency_(first, values);
      for (const int64_t value : values) recency_.push_back(static_cast<int32_t>(value));
    }
  }

  const ZchGeometry& target_;
  uint64_t probed_;
  uint64_t reach_;
  const RowValues& read_recency_;
  RowPlacement& result_;
  std::vector<uint32_t> last_arrival_;  // for each row of the target
  std::vector<int32_t> recency_;
};

// The probed rows that come before `position` in the bucket at `start`, wrapping around.
void read_ids_before(const RowValues& ids, uint64_t start, uint64_t probed, uint64_t position,
                     std::span<int64_t> out) {
  const uint64_t near = std::min<uint64_t>(position, out.size());
  const uint64_t wrapped = out.size() - near;
  if (wrapped > 0) ids(start + probed - wrapped, out.first(wrapped));
  if (near > 0) ids(start + position - near, out.last(near));
}

}  // namespace

// MurmurHash3_x64_128 of the id and eight zero bytes, with its halves combined.
uint64_t zch_hash(int64_t id) {
  const uint64_t key =
      std::rotl(static_cast<uint64_t>(id) * 0x87c37b91114253d5, 31) * 0x4cf5ad432745937f;
  uint64_t low = std::rotl(key, 27) * 5 + 0x52dce729;
  uint64_t high = (low * 5 + 0x38495ab5) ^ 16;
  low = (low ^ 16) + high;
  high = murmur_finish(high + low);
  low = murmur_finish(low) + high;
  return low ^ (high + low);
}

uint64_t ZchGeometry::probed_rows() const {
  const double reserved =
      static_cast<double>(rows) * reserved_percent / 100 / static_cast<double>(buckets);
  return bucket_rows() - std::min(static_cast<uint64_t>(reserved), bucket_rows() - 1);
}

std::optional<uint64_t> ZchGeometry::first_row(int64_t id) const {
  const auto count = static_cast<int64_t>(buckets);
  uint64_t bucket = (id % count + count) % count;
  if (input_hash_size != 0) {
    bucket = static_cast<uint64_t>(id) / divide_up(input_hash_size, buckets);
    if (id < 0 || bucket >= buckets) return std::nullopt;
  }
  return bucket * bucket_rows() + zch_hash(id) % probed_rows();
}

IdCensus find_ids(const ZchGeometry& table, const RowValues& ids,
                  const std::function<void(uint64_t row, int64_t id)>& visit) {
  IdCensus census;
  const uint64_t size = table.bucket_rows();
  const uint64_t probed = table.probed_rows();
  const uint64_t behind = std::min(table.max_probe, probed) - 1;
  std::vector<int64_t> window;
  const auto look_up = [&](uint64_t start, uint64_t position, std::span<const int64_t> way) {
    const int64_t id = way.back();
    const uint64_t first = table.first_row(id).value_or(UINT64_MAX) - start;
    const uint64_t steps = (position + probed - first) % probed;
    if (position >= probed || first >= probed || steps > behind) {
      if (census.strays++ > 0) return;
      census.first_stray = id;
      census.first_stray_row = start + position;
    } else if (std::ranges::count(way.last(steps + 1), id) == 1) {
      ++census.ids;
      if (visit) visit(start + position, id);
    }
  };
  for (uint64_t start = 0; start < table.rows; start += size) {
    for (uint64_t position = 0; position < size; position += kIdsAtOnce) {
      const uint64_t count = std::min(kIdsAtOnce, size - position);
      window.resize(behind + count);
      const std::span<int64_t> all = window;
      read_ids_before(ids, start, probed, position, all.first(behind));
      ids(start + position, all.last(count));
      for (uint64_t i = 0; i < count; ++i) {
        if (all[behind + i] != kNoId) look_up(start, position + i, all.subspan(i, behind + 1));
      }
    }
  }
  return census;
}

RowPlacement place_ids(const ZchGeometry& source, const ZchGeometry& target, const RowValues& ids,
                       const RowValues& recency) {
  RowPlacement result;
  BucketFiller filler(source, target, recency, result);
  result.census = find_ids(source, ids, [&](uint64_t row, int64_t id) { filler.add(row, id); });
  for (uint64_t bucket = 0; bucket < target.buckets; ++bucket) filler.fill(bucket);
  return result;
}

}  // namespace ckptfs::ops

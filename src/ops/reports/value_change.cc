#include "ops/reports/value_change.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/mutex.h"
#include "formats/floats.h"

namespace ckptfs::ops {
namespace {

constexpr size_t kMeterBatch = 1024;
// Values are widened a strip at a time, which stays in the first-level cache.
constexpr size_t kMeterStrip = 1024;
// Independent sums, which the compiler may keep in vector registers.
constexpr size_t kMeterLanes = 4;

template <typename Number>
using MeterStrip = std::array<Number, kMeterStrip>;

// Pads a short strip with zeros.
void load_strip(DType type, ByteView bytes, MeterStrip<double>& out) {
  const size_t count = bytes.size() / size_of(type);
  formats::to_doubles(type, bytes, std::span(out).first(count));
  std::fill(out.begin() + count, out.end(), 0.0);
}

void load_strip(DType type, ByteView bytes, MeterStrip<long double>& out) {
  MeterStrip<double> rounded;
  load_strip(type, bytes, rounded);
  std::ranges::copy(rounded, out.begin());
  if (type != DType::i64 && type != DType::u64) return;
  for (size_t i = 0; i < bytes.size() / sizeof(uint64_t); ++i) {
    const uint8_t* value = &bytes[i * sizeof(uint64_t)];
    out[i] = type == DType::i64 ? static_cast<long double>(load<int64_t>(value))
                                : static_cast<long double>(load<uint64_t>(value));
  }
}

template <typename Word>
uint64_t count_differing_words(ByteView a, ByteView b) {
  uint32_t count = 0;
  for (size_t i = 0; i < a.size(); i += sizeof(Word)) {
    count += load<Word>(&a[i]) != load<Word>(&b[i]) ? 1 : 0;
  }
  return count;
}

uint64_t count_differing_elements(size_t width, ByteView a, ByteView b) {
  if (width == 1) return count_differing_words<uint8_t>(a, b);
  if (width == 2) return count_differing_words<uint16_t>(a, b);
  return width == 4 ? count_differing_words<uint32_t>(a, b) : count_differing_words<uint64_t>(a, b);
}

template <typename Number>
ValueChange sum_strips(const MeterStrip<Number>& a, const MeterStrip<Number>& b) {
  using Lanes = std::array<Number, kMeterLanes>;
  Lanes largest{};
  Lanes distance{};
  Lanes dot{};
  Lanes before{};
  Lanes after{};
  for (size_t i = 0; i < kMeterStrip; i += kMeterLanes) {
    for (size_t lane = 0; lane < kMeterLanes; ++lane) {
      const Number x = a[i + lane];
      const Number y = b[i + lane];
      largest[lane] = std::max(largest[lane], std::abs(y - x));
      distance[lane] += (y - x) * (y - x);
      dot[lane] += x * y;
      before[lane] += x * x;
      after[lane] += y * y;
    }
  }
  ValueChange sums;
  for (size_t lane = 0; lane < kMeterLanes; ++lane) {
    sums += {.max_abs = largest[lane],
             .squared_distance = distance[lane],
             .dot = dot[lane],
             .squares_before = before[lane],
             .squares_after = after[lane]};
  }
  return sums;
}

// Counts the NaN and Inf that are new, and zeroes both sides wherever either has one.
template <typename Number>
void take_out_non_finite(MeterStrip<Number>& a, MeterStrip<Number>& b, ValueChange& change) {
  for (size_t i = 0; i < kMeterStrip; ++i) {
    if (std::isfinite(a[i]) && std::isfinite(b[i])) continue;
    if (std::isnan(b[i]) && !std::isnan(a[i])) ++change.new_nan;
    if (std::isinf(b[i]) && a[i] != b[i]) ++change.new_inf;
    a[i] = b[i] = 0;
  }
}

template <typename Number>
void add_value_sums(const ComparedChunk& chunk, ByteView before, ByteView after,
                    ValueChange& change) {
  const DType type = chunk.after->tensor->dtype;
  const DType old_type = chunk.before != nullptr ? chunk.before->tensor->dtype : type;
  MeterStrip<Number> a{};
  MeterStrip<Number> b{};
  for (size_t done = 0; done < chunk.count; done += kMeterStrip) {
    const size_t count = std::min<size_t>(kMeterStrip, chunk.count - done);
    const auto part = [&](ByteView bytes, DType of) {
      return bytes.subspan(done * size_of(of), count * size_of(of));
    };
    if (!before.empty()) load_strip(old_type, part(before, old_type), a);
    load_strip(type, part(after, type), b);
    for (size_t i = 0; old_type != type && i < count; ++i) {
      if (a[i] != b[i] && !(std::isnan(a[i]) && std::isnan(b[i]))) ++change.changed;
    }
    ValueChange sums = sum_strips(a, b);
    if (!std::isfinite(sums.squared_distance)) {
      take_out_non_finite(a, b, change);
      sums = sum_strips(a, b);
    }
    change += sums;
  }
}

uint64_t bytes_of_chunk(const ComparedChunk& chunk) {
  return chunk.count * size_of(chunk.after->tensor->dtype);
}

}  // namespace

ValueChange& ValueChange::operator+=(const ValueChange& other) {
  elements += other.elements;
  changed += other.changed;
  new_nan += other.new_nan;
  new_inf += other.new_inf;
  max_abs = std::max(max_abs, other.max_abs);
  squared_distance += other.squared_distance;
  dot += other.dot;
  squares_before += other.squares_before;
  squares_after += other.squares_after;
  return *this;
}

bool ComparedChunk::is_shared() const {
  if (before == nullptr) return false;
  // A snapshot of a file that is not packed yet has no blocks to share.
  if (before->file->view == after->file->view && *before->tensor == *after->tensor) return true;
  return share_blocks(*before, *after, first, count);
}

bool are_comparable(const formats::Tensor& a, const formats::Tensor& b) {
  if (a.shape != b.shape) return false;
  if (a.dtype != DType::bytes && b.dtype != DType::bytes) return true;
  return a.dtype == b.dtype && a.foreign_type == b.foreign_type;
}

void for_each_chunk_of(const TagTensor* before, const TagTensor& after, size_t owner,
                       const std::function<void(const ComparedChunk&)>& visit) {
  const uint64_t elements = after.tensor->elements();
  for (uint64_t first = 0; first < elements; first += kChunkElements) {
    visit({before, &after, first, std::min(kChunkElements, elements - first), owner});
  }
}

ValueChange measure_chunk(const ComparedChunk& chunk) {
  const Buffer before = chunk.before != nullptr ? chunk.before->read_chunk(chunk.first) : Buffer();
  const Buffer after = chunk.after->read_chunk(chunk.first);
  const DType type = chunk.after->tensor->dtype;
  const DType old_type = chunk.before != nullptr ? chunk.before->tensor->dtype : type;
  ValueChange change{.elements = chunk.count};
  if (chunk.before != nullptr && old_type == type) {
    change.changed = count_differing_elements(size_of(type), before.view(), after.view());
  }
  if (type == DType::bytes) return change;
  if (std::max(size_of(type), size_of(old_type)) == sizeof(double)) {
    add_value_sums<long double>(chunk, before.view(), after.view(), change);
  } else {
    add_value_sums<double>(chunk, before.view(), after.view(), change);
  }
  return change;
}

ChunkMeter::ChunkMeter(ThreadPool& pool, Progress progress, uint64_t total_bytes, Take take)
    : pool_(pool),
      progress_(std::move(progress)),
      total_bytes_(total_bytes),
      take_(std::move(take)) {}

void ChunkMeter::add(const ComparedChunk& chunk) {
  waiting_.push_back(chunk);
  if (waiting_.size() == kMeterBatch) flush();
}

void ChunkMeter::skip(const ComparedChunk& chunk) {
  done_bytes_ += bytes_of_chunk(chunk);
  if (progress_) progress_(done_bytes_, total_bytes_);
}

void ChunkMeter::flush() {
  std::vector<ValueChange> results(waiting_.size());
  Mutex reporting;
  pool_.for_each(waiting_.size(), [&](size_t i) {
    results[i] = measure_chunk(waiting_[i]);
    const Lock lock(reporting);
    skip(waiting_[i]);
  });
  for (size_t i = 0; i < results.size(); ++i) take_(waiting_[i], results[i]);
  waiting_.clear();
}

}  // namespace ckptfs::ops

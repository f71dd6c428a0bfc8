#include "ops/updates/sparse_edit.h"

#include <numeric>

#include "base/error.h"
#include "formats/findings.h"
#include "formats/floats.h"

namespace ckptfs::ops {
namespace {

using formats::WideInteger;

// Applies entries that come chunk after chunk. Elements without an entry keep their bits.
class ChunkPatcher {
 public:
  ChunkPatcher(const TagTensor& target, DType value_type, SparseMode mode, const EditSink& sink)
      : target_(target),
        type_(target.tensor->dtype),
        width_(size_of(type_)),
        value_type_(value_type),
        mode_(mode),
        sink_(sink) {}

  void apply(uint64_t position, const uint8_t* value) {
    if (stored_.empty() || position - first_ >= kChunkElements) load_chunk_of(position);
    const size_t at = position - first_;
    if (mode_ == SparseMode::set && value_type_ == type_) {
      std::memcpy(&stored_[at * width_], value, width_);
    } else if (is_float(type_)) {
      accumulate(at, value, floats_, as_double);
    } else {
      accumulate(at, value, integers_, formats::load_integer);
    }
  }

  void flush() {
    if (stored_.empty()) return;
    for (const size_t at : touched_) {
      if (is_float(type_)) {
        formats::from_doubles(type_, {&floats_[at], 1}, {&stored_[at * width_], width_});
      } else {
        store_integer(at);
      }
      is_touched_[at] = false;
    }
    touched_.clear();
    sink_.write(first_, stored_);
    stored_.clear();
  }

 private:
  static double as_double(DType type, const uint8_t* from) {
    double value = 0;
    formats::to_doubles(type, {from, size_of(type)}, {&value, 1});
    return value;
  }

  void load_chunk_of(uint64_t position) {
    flush();
    first_ = position - position % kChunkElements;
    stored_.resize(std::min(kChunkElements, target_.tensor->elements() - first_) * width_);
    target_.read(first_, stored_);
  }

  template <typename Number>
  void accumulate(size_t at, const uint8_t* value, std::vector<Number>& sums,
                  Number (*number_at)(DType, const uint8_t*)) {
    if (at >= sums.size()) {
      sums.resize(stored_.size() / width_);
      is_touched_.resize(sums.size());
    }
    if (!is_touched_[at]) {
      is_touched_[at] = true;
      touched_.push_back(at);
      sums[at] = number_at(type_, &stored_[at * width_]);
    }
    const Number number = number_at(value_type_, value);
    sums[at] = mode_ == SparseMode::add ? sums[at] + number : number;
  }

  void store_integer(size_t at) {
    const WideInteger value = integers_[at];
    std::memcpy(&stored_[at * width_], &value, width_);
    if (formats::load_integer(type_, &stored_[at * width_]) != value ||
        (type_ == DType::boolean && value > 1)) {
      fail(ERANGE, "element {} of {} would be {}, which its type {} cannot hold", first_ + at,
           formats::quoted_name(target_.name()), value, name_of(type_));
    }
  }

  TagTensor target_;
  DType type_;
  size_t width_;
  DType value_type_;
  SparseMode mode_;
  const EditSink& sink_;

  uint64_t first_ = 0;
  Bytes stored_;  // empty while no chunk is loaded
  std::vector<double> floats_;
  std::vector<WideInteger> integers_;
  std::vector<bool> is_touched_;
  std::vector<size_t> touched_;
};

// Brings entries into the order of their chunks, keeping their order within each.
class EntrySorter {
 public:
  EntrySorter(const TagTensor& target, const SparseEntries& entries, SparseMode mode,
              const EditSink& sink)
      : entries_(entries),
        sink_(sink),
        width_(size_of(entries.dtype)),
        counts_(divide_up(target.tensor->elements(), kChunkElements)),
        patcher_(target, entries.dtype, mode, sink) {}

  void run(uint64_t most_held) {
    if (count_and_check_order()) {
      pass_on(0, counts_.size());
    } else {
      for (size_t begin = 0, end = 0; begin < counts_.size(); begin = end) {
        uint64_t held = counts_[end++];
        while (end < counts_.size() && held + counts_[end] <= most_held) held += counts_[end++];
        if (end - begin == 1) {
          pass_on(begin, end);
        } else {
          sort_and_pass_on(begin, end, held);
        }
      }
    }
    patcher_.flush();
  }

 private:
  struct Held {
    uint64_t position;
    uint64_t bits;
  };

  template <typename Visit>
  void for_each_in(size_t begin, size_t end, Visit visit) {
    entries_.scan([&](std::span<const uint64_t> positions, ByteView values) {
      sink_.keep_alive();
      for (size_t i = 0; i < positions.size(); ++i) {
        const uint64_t chunk = positions[i] / kChunkElements;
        if (chunk >= begin && chunk < end) visit(chunk, positions[i], &values[i * width_]);
      }
    });
  }

  bool count_and_check_order() {
    bool is_in_order = true;
    uint64_t last = 0;
    for_each_in(0, counts_.size(), [&](uint64_t chunk, uint64_t /*position*/, const uint8_t*) {
      ++counts_[chunk];
      is_in_order = is_in_order && chunk >= last;
      last = chunk;
    });
    return is_in_order;
  }

  void pass_on(size_t begin, size_t end) {
    for_each_in(begin, end, [&](uint64_t /*chunk*/, uint64_t position, const uint8_t* value) {
      patcher_.apply(position, value);
    });
  }

  void sort_and_pass_on(size_t begin, size_t end, uint64_t count) {
    std::vector<uint64_t> next(end - begin);
    std::exclusive_scan(counts_.data() + begin, counts_.data() + end, next.begin(), uint64_t{0});
    std::vector<Held> held(count);
    for_each_in(begin, end, [&](uint64_t chunk, uint64_t position, const uint8_t* value) {
      if (counts_[chunk]-- == 0) fail(EBUSY, "the update changed while it was being read");
      Held& place = held[next[chunk - begin]++];
      place.position = position;
      std::memcpy(&place.bits, value, width_);
    });
    for (const Held& entry : held) {
      patcher_.apply(entry.position, reinterpret_cast<const uint8_t*>(&entry.bits));
    }
  }

  const SparseEntries& entries_;
  const EditSink& sink_;
  size_t width_;
  std::vector<uint64_t> counts_;  // of entries, by chunk
  ChunkPatcher patcher_;
};

}  // namespace

SparseEntries every_element_of(const UpdateTensor& values) {
  const auto scan = [values](const formats::EntryVisitor& visit) {
    const uint64_t count = values.tensor.elements();
    std::vector<uint64_t> positions;
    Bytes batch;
    for (uint64_t first = 0; first < count; first += positions.size()) {
      positions.resize(std::min(count - first, formats::kEntryBatch));
      std::iota(positions.begin(), positions.end(), first);
      batch.resize(positions.size() * size_of(values.tensor.dtype));
      values.read(first, batch);
      visit(positions, batch);
    }
  };
  return {values.tensor.dtype, scan};
}

Edit sparse_edit(const TagTensor& target, SparseEntries entries, SparseMode mode,
                 uint64_t most_held) {
  const DType type = target.tensor->dtype;
  if (type != DType::bytes && !is_float(type) && is_float(entries.dtype)) {
    fail(EINVAL, "{} holds {}, but its update holds {}; give it integers",
         formats::quoted_name(target.name()), name_of(type), name_of(entries.dtype));
  }
  return {target, [=, entries = std::move(entries)](const EditSink& sink) {
            EntrySorter(target, entries, mode, sink).run(most_held);
          }};
}

}  // namespace ckptfs::ops

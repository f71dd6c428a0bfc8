#include "formats/elements.h"

#include <algorithm>

#include "base/error.h"
#include "formats/findings.h"
#include "formats/floats.h"
#include "formats/saturating.h"

namespace ckptfs::formats {
namespace {

// Steps are in bytes.
struct Axis {
  uint64_t count;
  uint64_t file_step;
  uint64_t out_step;
};

template <typename Element>
void copy_along(const Axis& axis, const uint8_t* from, uint8_t* to) {
  for (uint64_t i = 0; i < axis.count; ++i) {
    store(to + i * axis.out_step, load<Element>(from + i * axis.file_step));
  }
}

// Copies rectangular parts of a strided tensor, in as few reads as waste little.
class Gatherer {
 public:
  Gatherer(const ByteSource& file, const Tensor& tensor)
      : file_(file), tensor_(tensor), width_(size_of(tensor.dtype)) {}

  // Copies the largest box that starts at element `first` and fits `out`. Returns its byte size.
  uint64_t copy_next_box(uint64_t first, MutableBytes out) {
    axes_.clear();
    uint64_t offset = tensor_.offset;
    uint64_t size = width_;
    bool can_grow = true;
    for (size_t axis = tensor_.shape.size(); axis-- > 0;) {
      const uint64_t extent = tensor_.shape[axis];
      const uint64_t index = first % extent;
      const uint64_t step = tensor_.strides[axis] * width_;
      first /= extent;
      offset += index * step;
      if (!can_grow) continue;
      const uint64_t count = std::min(extent - index, out.size() / size);
      if (count > 1) axes_.push_back({count, step, size});
      size *= count;
      can_grow = count == extent;
    }
    if (axes_.empty()) axes_.push_back({1, width_, width_});
    copy_box(offset, out.data());
    return size;
  }

 private:
  static constexpr uint64_t kMaxRead = kMiB;
  // Reading past this many unwanted bytes costs about as much as one more read.
  static constexpr uint64_t kCheapGap = 2 * kKiB;

  void copy_box(uint64_t offset, uint8_t* to) {
    uint64_t span = width_;
    Axis* widest = axes_.data();
    for (Axis& axis : axes_) {
      span += (axis.count - 1) * axis.file_step;
      if (axis.count > 1 && (widest->count == 1 || axis.file_step > widest->file_step))
        widest = &axis;
    }
    const uint64_t slice_span = span - (widest->count - 1) * widest->file_step;
    const bool has_gaps = widest->count > 1 && widest->file_step > slice_span + kCheapGap;
    if (span <= kMaxRead && !has_gaps) {
      if (scratch_.size() < span) scratch_.resize(span);
      file_.read(offset, {scratch_.data(), span});
      scatter(axes_.size() - 1, scratch_.data(), to);
    } else {
      copy_in_parts(*widest, has_gaps ? 1 : widest->count / 2, offset, to);
    }
  }

  void copy_in_parts(Axis& axis, uint64_t part, uint64_t offset, uint8_t* to) {
    const uint64_t whole = axis.count;
    for (uint64_t done = 0; done < whole; done += part) {
      axis.count = std::min(part, whole - done);
      copy_box(offset + done * axis.file_step, to + done * axis.out_step);
    }
    axis.count = whole;
  }

  void scatter(size_t level, const uint8_t* from, uint8_t* to) const {
    const Axis& axis = axes_[level];
    if (level > 0) {
      for (uint64_t i = 0; i < axis.count; ++i)
        scatter(level - 1, from + i * axis.file_step, to + i * axis.out_step);
    } else if (width_ == 1) {
      copy_along<uint8_t>(axis, from, to);
    } else if (width_ == 2) {
      copy_along<uint16_t>(axis, from, to);
    } else if (width_ == 4) {
      copy_along<uint32_t>(axis, from, to);
    } else {
      copy_along<uint64_t>(axis, from, to);
    }
  }

  const ByteSource& file_;
  const Tensor& tensor_;
  const uint64_t width_;
  std::vector<Axis> axes_;  // of the present box, innermost first
  Bytes scratch_;
};

}  // namespace

void read_elements(const ByteSource& file, const Tensor& tensor, uint64_t first, MutableBytes out) {
  const uint64_t width = size_of(tensor.dtype);
  if (out.size() % width != 0 || saturating_add(first, out.size() / width) > tensor.elements()) {
    fail(EINVAL, "{} has no {} bytes of whole elements from element {} on",
         quoted_name(tensor.name), out.size(), first);
  }
  if (out.empty()) return;
  if (tensor.strides.empty()) {
    file.read(tensor.offset + first * width, out);
    return;
  }
  Gatherer gatherer(file, tensor);
  while (!out.empty()) {
    const uint64_t size = gatherer.copy_next_box(first, out);
    first += size / width;
    out = out.subspan(size);
  }
}

void read_doubles(const ByteSource& file, const Tensor& tensor, uint64_t first,
                  std::span<double> out) {
  Buffer stored(out.size() * size_of(tensor.dtype));
  read_elements(file, tensor, first, stored.span());
  to_doubles(tensor.dtype, stored.view(), out);
}

}  // namespace ckptfs::formats

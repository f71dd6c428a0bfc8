#include "vfs/joined/elements.h"

#include <algorithm>

#include "base/error.h"
#include "formats/doubles.h"
#include "formats/elements.h"
#include "formats/findings.h"
#include "formats/widen.h"

namespace ckptfs::joined {
namespace {

// How many elements of the piece's box come before element `index` of the whole tensor.
uint64_t box_elements_before(const Tensor& tensor, const Piece& piece, uint64_t index) {
  if (piece.shape.empty()) return index;
  uint64_t before = 0;
  uint64_t inner = 1;
  for (size_t axis = piece.shape.size(); axis-- > 0;) {
    const uint64_t at = axis == 0 ? index : index % tensor.shape[axis];
    index /= tensor.shape[axis];
    if (at < piece.offsets[axis]) {
      before = 0;
    } else if (at - piece.offsets[axis] >= piece.shape[axis]) {
      before = piece.shape[axis] * inner;
    } else {
      before += (at - piece.offsets[axis]) * inner;
    }
    inner *= piece.shape[axis];
  }
  return before;
}

uint64_t whole_index_of(const Tensor& tensor, const Piece& piece, uint64_t in_box) {
  if (piece.shape.empty()) return in_box;
  uint64_t index = 0;
  uint64_t inner = 1;
  for (size_t axis = piece.shape.size(); axis-- > 0;) {
    index += (piece.offsets[axis] + in_box % piece.shape[axis]) * inner;
    in_box /= piece.shape[axis];
    inner *= tensor.shape[axis];
  }
  return index;
}

// After this many elements, a box jumps ahead in the whole tensor.
uint64_t box_run_length(const Tensor& tensor, const Piece& piece) {
  uint64_t length = 1;
  for (size_t axis = piece.shape.size(); axis-- > 0;) {
    length *= piece.shape[axis];
    if (piece.shape[axis] != tensor.shape[axis]) return length;
  }
  return UINT64_MAX;
}

// The commonest conversion, several times as fast as by way of doubles and with the same result.
void round_f32_to_bf16(ByteView values, MutableBytes out) {
  for (size_t i = 0; i < out.size() / sizeof(uint16_t); ++i) {
    const auto bits = load<uint32_t>(&values[i * sizeof(float)]);
    const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
    const uint32_t rounded = is_nan ? bits | 0x7fff0000U : bits + 0x7fffU + (bits >> 16 & 1);
    store(&out[i * sizeof(uint16_t)], static_cast<uint16_t>(rounded >> 16));
  }
}

void read_stored_as(DType type, const Piece& piece, uint64_t first, MutableBytes out) {
  const StoredFile& file = *piece.file;
  const auto require_unchanged = [&] {
    if (file.view->identity() != file.identity) fail(ESTALE, "{} has changed", file.path);
  };
  require_unchanged();
  const DType stored = value_type_of(piece, type);
  if (stored == type || !is_float(stored) || !is_float(type)) {
    formats::read_elements(*file.view, *piece.stored, first, out);
  } else {
    Buffer values(out.size() / size_of(type) * size_of(stored));
    formats::read_elements(*file.view, *piece.stored, first, values.span());
    convert_floats(stored, values.view(), type, out);
  }
  require_unchanged();
}

}  // namespace

void convert_floats(DType from, ByteView values, DType to, MutableBytes out) {
  if (to == DType::f32 && from != DType::f64) return formats::widen_to_f32(from, values, out);
  if (to == DType::bf16 && from == DType::f32) return round_f32_to_bf16(values, out);
  std::array<double, 1024> strip{};
  const size_t count = values.size() / size_of(from);
  for (size_t done = 0; done < count; done += strip.size()) {
    const std::span part(strip.data(), std::min(strip.size(), count - done));
    formats::to_doubles(from, values.subspan(done * size_of(from), part.size() * size_of(from)),
                        part);
    formats::from_doubles(to, part, out.subspan(done * size_of(to), part.size() * size_of(to)));
  }
}

DType value_type_of(const Piece& piece, DType whole) {
  return piece.stored->dtype == DType::u16 && is_float(whole) ? DType::bf16 : piece.stored->dtype;
}

Range stored_range_of(const Tensor& tensor, const Piece& piece, Range elements) {
  if (piece.count == 0) return {};
  const auto place = [&](uint64_t index) {
    const uint64_t in_box = box_elements_before(tensor, piece, index);
    return piece.stored_first + std::clamp(in_box, piece.first, piece.first + piece.count) -
           piece.first;
  };
  return {place(elements.begin), place(elements.end)};
}

void for_each_stretch(const Tensor& tensor, const Piece& piece, Range elements,
                      const std::function<void(const Stretch&)>& visit) {
  const Range stored = stored_range_of(tensor, piece, elements);
  const uint64_t run = box_run_length(tensor, piece);
  for (uint64_t at = stored.begin; at < stored.end;) {
    const uint64_t in_box = at - piece.stored_first + piece.first;
    const uint64_t count = std::min(stored.end - at, run - in_box % run);
    visit({whole_index_of(tensor, piece, in_box), at, count});
    at += count;
  }
}

void read_elements(const Tensor& tensor, uint64_t first, MutableBytes out) {
  const uint64_t width = size_of(tensor.dtype);
  const Range wanted{first, first + out.size() / width};
  if (out.size() % width != 0 || wanted.end < first || wanted.end > tensor.elements()) {
    fail(EINVAL, "{} has no {} bytes of whole elements from element {} on",
         formats::quoted_name(tensor.name), out.size(), first);
  }
  for (const Piece& piece : tensor.pieces) {
    const Range stored = stored_range_of(tensor, piece, wanted);
    if (stored.size() == 0) continue;
    Buffer gathered;
    for_each_stretch(tensor, piece, wanted, [&](const Stretch& stretch) {
      const auto to = out.subspan((stretch.whole_first - first) * width, stretch.count * width);
      if (stretch.count == stored.size()) {
        return read_stored_as(tensor.dtype, piece, stored.begin, to);
      }
      if (gathered.size() == 0) {
        gathered = Buffer(stored.size() * width);
        read_stored_as(tensor.dtype, piece, stored.begin, gathered.span());
      }
      copy_bytes(gathered.view().subspan((stretch.stored_first - stored.begin) * width, to.size()),
                 to.data());
    });
  }
}

}  // namespace ckptfs::joined

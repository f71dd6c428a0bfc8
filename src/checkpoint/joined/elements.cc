#include "checkpoint/joined/elements.h"

#include <algorithm>

#include "base/error.h"
#include "base/recent_values.h"
#include "formats/elements.h"
#include "formats/findings.h"
#include "formats/floats.h"

namespace ckptfs::checkpoint {
namespace {

// How many elements of the piece's box come before element `index` of the whole tensor.
uint64_t box_elements_before(const WholeTensor& tensor, const Piece& piece, uint64_t index) {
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

uint64_t whole_index_of(const WholeTensor& tensor, const Piece& piece, uint64_t in_box) {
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
uint64_t stretch_length(const WholeTensor& tensor, const Piece& piece) {
  uint64_t length = 1;
  for (size_t axis = piece.shape.size(); axis-- > 0;) {
    length *= piece.shape[axis];
    if (piece.shape[axis] != tensor.shape[axis]) return length;
  }
  return UINT64_MAX;
}

void read_stored_as(DType type, const Piece& piece, uint64_t first, MutableBytes out) {
  const TagFile& file = *piece.file;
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
    formats::convert_floats(stored, values.view(), type, out);
  }
  require_unchanged();
}

}  // namespace

DType value_type_of(const Piece& piece, DType whole) {
  return piece.stored->dtype == DType::u16 && is_float(whole) ? DType::bf16 : piece.stored->dtype;
}

Range stored_range_of(const WholeTensor& tensor, const Piece& piece, Range elements) {
  if (piece.count == 0) return {};
  const auto place = [&](uint64_t index) {
    const uint64_t in_box = box_elements_before(tensor, piece, index);
    return piece.stored_first + std::clamp(in_box, piece.first, piece.first + piece.count) -
           piece.first;
  };
  return {place(elements.begin), place(elements.end)};
}

void for_each_stretch(const WholeTensor& tensor, const Piece& piece, Range elements,
                      const std::function<void(const Stretch&)>& visit) {
  const Range stored = stored_range_of(tensor, piece, elements);
  const uint64_t length = stretch_length(tensor, piece);
  for (uint64_t at = stored.begin; at < stored.end;) {
    const uint64_t in_box = at - piece.stored_first + piece.first;
    const uint64_t count = std::min(stored.end - at, length - in_box % length);
    visit({whole_index_of(tensor, piece, in_box), at, count});
    at += count;
  }
}

void read_elements(const WholeTensor& tensor, uint64_t first, MutableBytes out) {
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

void read_in_windows(const TensorVersion& tensor, Range bytes,
                     const std::function<Buffer(Range)>& gather, Slices& slices) {
  constexpr uint64_t kWindowBytes = 8 * kMiB;
  constexpr size_t kKeptWindows = 4;
  static RecentValues<std::pair<TensorVersion, uint64_t>, Buffer> windows(kKeptWindows);
  const uint64_t size = tensor.layout->tensors[tensor.index].value_bytes();
  while (bytes.size() > 0) {
    const uint64_t skipped = bytes.begin % kWindowBytes;
    const uint64_t begin = bytes.begin - skipped;
    const auto window = windows.get(
        {tensor, begin}, [&] { return gather({begin, std::min(begin + kWindowBytes, size)}); });
    const uint64_t taken = std::min(bytes.size(), window->size() - skipped);
    slices.push_back({window, window->view().subspan(skipped, taken)});
    bytes.begin += taken;
  }
}

}  // namespace ckptfs::checkpoint

#include "ops/salvage.h"

#include <algorithm>

#include "base/error.h"
#include "store/contents/content.h"

namespace ckptfs::ops {
namespace {

// A packed file is lost block by block. A staged one has no such borders.
constexpr uint64_t kStagedPieceBytes = 64 * kKiB;

}  // namespace

Slices read_around_damage(const FileView& file, Range range, RangeSet& lost) {
  const auto* content = dynamic_cast<const Content*>(&file);
  const auto manifest = content != nullptr ? content->manifest() : nullptr;
  const uint64_t end = std::min(range.end, file.size());
  Slices slices;
  for (uint64_t offset = range.begin; offset < end;) {
    const uint64_t piece = manifest ? manifest->map.locate(offset).size : kStagedPieceBytes;
    const uint64_t size = std::min(piece, end - offset);
    try {
      for (Slice& slice : file.read_slices(offset, size, nullptr))
        slices.push_back(std::move(slice));
    } catch (const Error& error) {
      if (!error.is_unreadable()) throw;
      lost.add({offset, offset + size});
      Buffer zeros;
      zeros.resize(size);
      slices.push_back(slice_of(std::move(zeros)));
    }
    offset += size;
  }
  return slices;
}

std::vector<std::string> tensors_within(const FileView& file, const RangeSet& lost) {
  std::vector<std::string> names;
  try {
    const auto layout = file.layout();
    for (const formats::Tensor& tensor : layout->tensors) {
      const Range bytes{tensor.offset, tensor.offset + tensor.span()};
      if (bytes.size() > 0 && !lost.inside(bytes).empty()) names.push_back(tensor.name);
    }
  } catch (const Error& error) {
    if (!error.is_unreadable()) throw;
  }
  return names;
}

}  // namespace ckptfs::ops

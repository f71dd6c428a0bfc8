#include "store/blocks/block_map.h"

#include <algorithm>

#include "base/error.h"
#include "codec/codec.h"

namespace ckptfs {
namespace {

uint64_t full_block_bytes(DType dtype) {
  return codec::kBlockElements * size_of(dtype);
}

// The index of the last element that is at most `value`.
template <typename T>
size_t last_at_most(const std::vector<T>& sorted, T value) {
  return std::ranges::upper_bound(sorted, value) - sorted.begin() - 1;
}

}  // namespace

BlockMap::BlockMap(uint64_t file_size, std::vector<Extent> extents)
    : file_size_(file_size), extents_(std::move(extents)), first_block_{0}, filler_before_{0} {
  uint64_t end = 0;
  for (const Extent& extent : extents_) {
    if (extent.offset < end || extent.offset > file_size ||
        extent.size > file_size - extent.offset || extent.size == 0 ||
        extent.size % size_of(extent.dtype) != 0) {
      fail_damaged("a file's tensors overlap or lie outside it");
    }
    filler_before_.push_back(filler_before_.back() + extent.offset - end);
    first_block_.push_back(block_count() + divide_up(extent.size, full_block_bytes(extent.dtype)));
    end = extent.offset + extent.size;
  }
  filler_before_.push_back(filler_before_.back() + file_size - end);
  first_block_.push_back(block_count() + divide_up(filler_before_.back(), codec::kBlockElements));
}

uint64_t BlockMap::gap_begin(size_t gap) const {
  return gap == 0 ? 0 : extents_[gap - 1].offset + extents_[gap - 1].size;
}

BlockMap::Place BlockMap::locate(uint64_t offset) const {
  const size_t gap =
      std::ranges::upper_bound(extents_, offset, {}, &Extent::offset) - extents_.begin();
  const auto place = [&](size_t stream, DType dtype, uint64_t position, uint64_t end) {
    const uint64_t full = full_block_bytes(dtype);
    return Place{first_block_[stream] + position / full, position % full,
                 std::min(full - position % full, end - position)};
  };
  if (offset < gap_begin(gap)) {
    const Extent& extent = extents_[gap - 1];
    return place(gap - 1, extent.dtype, offset - extent.offset, extent.size);
  }
  return place(filler(), DType::bytes, filler_before_[gap] + offset - gap_begin(gap),
               filler_before_[gap + 1]);
}

BlockMap::Block BlockMap::describe(size_t block) const {
  const size_t stream = last_at_most(first_block_, block);
  const Extent extent =
      stream == filler() ? Extent{.size = filler_before_.back()} : extents_[stream];
  const uint64_t position = block - first_block_[stream];
  const uint64_t full = full_block_bytes(extent.dtype);
  return {stream, position, extent.dtype, std::min(full, extent.size - position * full)};
}

std::vector<Range> BlockMap::ranges(size_t block) const {
  const Block described = describe(block);
  uint64_t position = described.position * full_block_bytes(described.dtype);
  if (described.stream != filler()) {
    const uint64_t begin = extents_[described.stream].offset + position;
    return {{begin, begin + described.size}};
  }
  std::vector<Range> pieces;
  for (const uint64_t end = position + described.size; position < end;) {
    const size_t gap = last_at_most(filler_before_, position);
    const uint64_t begin = gap_begin(gap) + position - filler_before_[gap];
    const uint64_t size = std::min(end, filler_before_[gap + 1]) - position;
    pieces.push_back({begin, begin + size});
    position += size;
  }
  return pieces;
}

Buffer BlockMap::gather(const ByteSource& file, size_t block) const {
  Buffer bytes(describe(block).size);
  size_t filled = 0;
  for (const Range& range : ranges(block)) {
    // A reader finds these bytes through locate(), so the two must agree.
    const Place place = locate(range.begin);
    if (place.block != block || place.offset != filled || place.size != range.size()) {
      fail(EIO, "block {} would not be read back from where it was taken", block);
    }
    file.read(range.begin, bytes.span().subspan(filled, range.size()));
    filled += range.size();
  }
  return bytes;
}

}  // namespace ckptfs

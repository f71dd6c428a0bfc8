#pragma once

#include "base/bytes.h"
#include "base/dtype.h"
#include "base/range_set.h"

namespace ckptfs {

// A smaller tensor costs less in the filler than as a block with its own index rows.
inline constexpr uint64_t kSmallestExtent = 512;

// Bytes of a file that are coded as values of one type.
struct Extent {
  uint64_t offset = 0;
  uint64_t size = 0;
  DType dtype = DType::bytes;
};

// How a file is cut into blocks. Each extent is a stream of blocks counted from its own start, so
// that a tensor's blocks stay the same when it moves. All other bytes, joined, form one last
// stream: the filler. Immutable.
class BlockMap {
 public:
  struct Place {
    size_t block = 0;
    size_t offset = 0;  // in the block
    size_t size = 0;    // how many of the file's next bytes follow it there
  };
  struct Block {
    size_t stream = 0;
    uint64_t position = 0;  // among the stream's blocks
    DType dtype = DType::bytes;
    size_t size = 0;
  };

  // Throws a damage error unless the extents are in order, disjoint and inside the file.
  BlockMap(uint64_t file_size, std::vector<Extent> extents);

  uint64_t file_size() const { return file_size_; }
  const std::vector<Extent>& extents() const { return extents_; }
  size_t filler() const { return extents_.size(); }
  size_t block_count() const { return first_block_.back(); }
  size_t first_block(size_t stream) const { return first_block_[stream]; }
  size_t blocks_in(size_t stream) const { return first_block_[stream + 1] - first_block_[stream]; }

  Place locate(uint64_t offset) const;
  Block describe(size_t block) const;
  // Where the block's bytes lie in the file, in order.
  std::vector<Range> ranges(size_t block) const;
  Buffer gather(const ByteSource& file, size_t block) const;

 private:
  uint64_t gap_begin(size_t gap) const;

  uint64_t file_size_;
  std::vector<Extent> extents_;
  std::vector<size_t> first_block_;  // of each stream, then the total
  std::vector<uint64_t>
      filler_before_;  // each gap, then the total; gap i ends where extent i begins
};

}  // namespace ckptfs

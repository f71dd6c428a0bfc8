#pragma once

#include <map>

#include "base/bytes.h"
#include "base/range_set.h"
#include "base/wire.h"

namespace ckptfs {

// Checksums of a staging file, one for the written bytes in each chunk. They are taken from the
// file and not from the writes, so they hold however the bytes got there. Not thread-safe.
class StagingSums {
 public:
  static constexpr uint64_t kChunkBytes = 256 * kKiB;

  static uint64_t chunk_at(uint64_t offset) { return offset / kChunkBytes; }
  static Range range_of(uint64_t chunk) { return {chunk * kChunkBytes, (chunk + 1) * kChunkBytes}; }

  // Reads the written bytes of a chunk to their places in `out`, which stands for the chunk from
  // its start, and returns their checksum.
  static uint32_t read_chunk(const ByteSource& file, const RangeSet& written, uint64_t chunk,
                             MutableBytes out);

  bool has(uint64_t chunk) const { return by_chunk_.contains(chunk); }
  bool matches(uint64_t chunk, uint32_t sum) const { return by_chunk_.at(chunk) == sum; }
  // The chunks that overlap `range` and have a checksum.
  std::vector<uint64_t> chunks_in(Range range) const;
  // The chunks that hold written bytes and have none.
  std::vector<uint64_t> missing(const RangeSet& written) const;

  void set(uint64_t chunk, uint32_t sum) { by_chunk_[chunk] = sum; }
  void drop(Range range);

  void write(WireWriter& out) const;
  static StagingSums read(WireReader& in);
  bool operator==(const StagingSums&) const = default;

 private:
  std::map<uint64_t, uint32_t> by_chunk_;
};

}  // namespace ckptfs

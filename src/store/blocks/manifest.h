#pragma once

#include "base/wire.h"
#include "formats/layout.h"
#include "store/blocks/block.h"
#include "store/blocks/block_map.h"

namespace ckptfs {

// All that is needed to read a packed file.
struct Manifest {
  BlockMap map;
  std::vector<BlockId> blocks;
  std::vector<Range> unwritten;  // parts that read as zeros because nothing was written there
  // The serialized layout, whose regions are the extents. It rarely changes between saves, so as
  // blocks it is stored once.
  std::vector<BlockId> layout_blocks;

  std::span<const BlockId> stream(size_t index) const;
  std::vector<BlockId> all_blocks() const;

  Bytes serialize() const;
  static Manifest parse(ByteView bytes, uint64_t size_limit = kGiB);
};

// What the codec is told of a block. The layout's regions must be the map's extents.
codec::BlockShape shape_of_block(const formats::Layout& layout, const BlockMap& map, size_t block);

Bytes serialize_layout(const formats::Layout& layout);
// Takes the regions' places and types from `map`. Throws a damage error for a tensor that does not
// lie inside the file.
formats::Layout parse_layout(ByteView bytes, const BlockMap& map);

void write_ranges(WireWriter& writer, const std::vector<Range>& ranges);
// Throws a damage error for a range that ends past `file_size`.
std::vector<Range> read_ranges(WireReader& reader, uint64_t file_size);

}  // namespace ckptfs

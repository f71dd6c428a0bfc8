#include "store/blocks/packed_file.h"

#include <algorithm>

#include "base/error.h"

namespace ckptfs {
namespace {

// Calls `visit` with each piece of `range` that lies in one block.
template <typename Visit>
void for_each_place(const BlockMap& map, Range range, Visit visit) {
  const uint64_t end = std::min(range.end, map.file_size());
  for (uint64_t offset = range.begin; offset < end;) {
    BlockMap::Place place = map.locate(offset);
    place.size = std::min<uint64_t>(place.size, end - offset);
    visit(place);
    offset += place.size;
  }
}

}  // namespace

Slices read_packed(const Manifest& manifest, BlockCache& cache, Range range, ReadAhead* ahead) {
  if (ahead != nullptr) {
    for (const Range& advised : ahead->advise(range, cache.reach())) {
      for_each_place(manifest.map, advised, [&](const BlockMap::Place& place) {
        const BlockId id = manifest.blocks[place.block];
        if (id != 0 && place.offset == 0) cache.prefetch(id);
      });
    }
  }
  Slices slices;
  for_each_place(manifest.map, range, [&](const BlockMap::Place& place) {
    const BlockId id = manifest.blocks[place.block];
    if (id == 0) {
      Buffer zeros;
      zeros.resize(place.size);
      slices.push_back(slice_of(std::move(zeros)));
      return;
    }
    BlockCache::Block block = cache.get(id, place.size);
    if (block->size() < place.offset + place.size) fail_damaged("block {} is too short", id);
    const ByteView bytes = block->view().subspan(place.offset, place.size);
    slices.push_back({std::move(block), bytes});
  });
  return slices;
}

void prefetch_packed(const Manifest& manifest, BlockCache& cache, Range range) {
  for_each_place(manifest.map, range, [&](const BlockMap::Place& place) {
    if (const BlockId id = manifest.blocks[place.block]; id != 0) cache.prefetch(id);
  });
}

formats::Layout read_layout(const Manifest& manifest, const DecodeBlock& decode) {
  if (manifest.layout_blocks.empty()) return {};
  WireWriter joined;
  for (const BlockId id : manifest.layout_blocks) joined.raw(decode(id).view());
  return parse_layout(joined.bytes(), manifest.map);
}

}  // namespace ckptfs

#pragma once

#include "store/blocks/block_cache.h"
#include "store/blocks/manifest.h"
#include "store/read_ahead.h"

namespace ckptfs {

// Reads the bytes that a manifest describes, decoding only the blocks that hold them.
Slices read_packed(const Manifest& manifest, BlockCache& cache, Range range, ReadAhead* ahead);

// Starts decoding the blocks that hold `range`.
void prefetch_packed(const Manifest& manifest, BlockCache& cache, Range range);

// The layout as it was found when the file was packed.
formats::Layout read_layout(const Manifest& manifest, const DecodeBlock& decode);

}  // namespace ckptfs

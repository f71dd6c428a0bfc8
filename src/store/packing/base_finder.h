#pragma once

#include "store/blocks/manifest.h"
#include "store/inode.h"
#include "store/packing/signature.h"
#include "store/packs/block_decoder.h"

namespace ckptfs {

// A file that is about to be packed. It borrows everything.
struct FileToPack {
  const ByteSource& bytes;
  const BlockMap& map;
  const std::vector<RegionKeys>& keys;  // one for each extent
  const Signature& signature;
  std::vector<ContentId> recently_read;
  std::vector<ContentId> preferred;  // bases that the user asked for
};

struct Bases {
  std::vector<BlockId> blocks;  // the predecessor of each block of the map, or 0
  std::vector<BlockId> layout_blocks;
  ContentId main = 0;  // the file that precedes the most bytes
};

// Chooses a predecessor for each tensor: candidates are found by name, type and shape, and the
// nearest is picked by comparing content. A poor choice costs space, never data.
Bases find_bases(Index& index, BlockDecoder& decoder, const FileToPack& file);

}  // namespace ckptfs

#pragma once

// All that is needed to read one file from a remote. docs/format.md has the bytes.

#include <functional>

#include "remote/records/digest.h"
#include "store/blocks/manifest.h"

namespace ckptfs::remote {

inline constexpr uint64_t kFileRecordLimit = 128 * kMiB;

// Payloads, back to back.
struct DataObject {
  Digest name;
  uint64_t size = 0;
};

// A node is a block as it is coded on the remote. Its `id` is its position in `nodes` plus 1, its
// `base` and `extra` are ids of earlier nodes, and its `pack` is a position in `objects`.
struct FileRecord {
  Manifest manifest;  // of node ids
  std::vector<DataObject> objects;
  std::vector<BlockRecord> nodes;

  const BlockRecord& node(BlockId id) const { return nodes[id - 1]; }
  Chain chain(BlockId id) const;
  // Tells a node's payload from any other on the remote.
  uint64_t place_of(const BlockRecord& node) const;

  // Throws EFBIG for a record that parse() would refuse as too large.
  Bytes serialize() const;
  // Throws a damage error unless every block is there, fits its place and takes bounded work.
  static FileRecord parse(ByteView bytes);
};

}  // namespace ckptfs::remote

#pragma once

#include <map>
#include <optional>

#include "formats/element_type.h"

namespace ckptfs::formats {

// What the metadata file of a sharded checkpoint says. Whether the chunks cover their tensor, and
// whether the files agree with it, is for the caller to check.

// A box of a whole tensor that one rank held.
struct ShardChunk {
  std::vector<uint64_t> offsets;
  std::vector<uint64_t> shape;
  // Paddle only: the chunk holds just these elements of its flattened box.
  bool is_flattened = false;
  std::vector<uint64_t> flattened_range;  // start and stop, or empty
};

struct ShardedTensor {
  std::string name;
  std::vector<Key> path;            // the keys that were joined; empty when not recorded
  std::optional<ElementType> type;  // none when unknown, or not recorded as in older Paddle
  std::vector<uint64_t> shape;      // where not recorded, the least that holds every chunk
  std::vector<ShardChunk> chunks;
};

// Where a chunk, or a value that is not a tensor, was written.
struct ShardItem {
  std::string name;
  // Its offsets match those of a chunk of the tensor `name`. Its shape is set by newer Paddle only.
  ShardChunk chunk;
  std::string file;  // relative to the metadata's folder, which it never leaves
  // torch only: the archive in `file`. Paddle's files are dicts with `name` as the key.
  uint64_t offset = 0;
  uint64_t length = 0;
  bool is_transformed = false;  // by an extension such as compression
  uint64_t replica = 0;         // Paddle only
};

struct ShardMetadata {
  enum class Writer : uint8_t { torch, paddle };
  Writer writer = Writer::torch;
  std::vector<ShardedTensor> tensors;
  std::vector<ShardItem> items;
  std::map<std::string, uint64_t> files;  // each with the least size that its items call for
};

// Reads torch.distributed.checkpoint's .metadata or Paddle's N.metadata. Throws EINVAL for another
// pickle, a damage error for fields that make no sense, and as pickle::load() does. Thread-safe.
ShardMetadata read_shard_metadata(const ByteSource& file);

// Gives the tensors of a torch .distcp file their names. One that does not lie where `metadata`
// says, with the shape that it says, keeps the name it has. Regions are left alone.
void name_dcp_tensors(Layout& layout, std::string_view file_name, const ShardMetadata& metadata);

}  // namespace ckptfs::formats

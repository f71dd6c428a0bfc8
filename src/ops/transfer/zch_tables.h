#pragma once

// Finds TorchRec's zero-collision hash tables by their tensors' names. Thread-safe.

#include "ops/transfer/indexed_tag.h"

namespace ckptfs::ops {

inline constexpr std::string_view kZchIdentities = "_hash_zch_identities";
inline constexpr std::string_view kZchMetadata = "_hash_zch_metadata";
inline constexpr std::string_view kZchRuntimeMeta = "_hash_zch_runtime_meta";
inline constexpr std::string_view kZchBucket = "_hash_zch_bucket";
inline constexpr std::string_view kZchSortedIds = "_mch_sorted_raw_ids";
inline constexpr std::string_view kZchSegments = "_output_segments_tensor";

// It borrows from its tag.
struct ZchTable {
  std::string name;        // as in its EmbeddingConfig
  std::string module;      // what its buffers' names start with, the last '.' included
  bool is_sorted = false;  // the older kind, which uses no hash
  const WholeTensor* ids = nullptr;
  // All that belongs to its rows: ids, metadata, embeddings and the optimizer's state.
  std::vector<const WholeTensor*> members;
  // Tensors with as many rows, of which it is not known whether they are members.
  std::vector<const WholeTensor*> doubtful;

  uint64_t rows() const { return ids->shape.empty() ? 0 : ids->shape[0]; }
  std::string buffer(std::string_view leaf) const { return module + std::string(leaf); }
  // Whether the shell pattern matches its name, or its module's.
  bool matches(const std::string& glob) const;
};

// The user's word on tensors whose names say nothing.
struct RowOwner {
  std::string table;  // a glob, or empty for none
  std::string tensors;
};

// "optimizer.3.exp_avg": torch's optimizers number their parameters.
bool is_numbered_state(const WholeTensor& tensor);

std::vector<ZchTable> find_zch_tables(const IndexedTag& tag, const std::vector<RowOwner>& owners);

}  // namespace ckptfs::ops

#pragma once

// Tells a model's tensors from the optimizer's by the keys that trainers save them under.
// docs/sharded.md has the rules.

#include "checkpoint/joined/joined_tag.h"
#include "formats/pickle/value.h"

namespace ckptfs::checkpoint {

struct SavedTensor {
  WholeTensor tensor;
  std::vector<formats::Key> path;  // empty when its name is the only key
};

// The tensors of a file that is meant to hold whole ones. A torch optimizer's state goes by its
// parameters' names instead of their numbers, if it recorded them. Throws if some tensors could not
// be found, or are only one rank's part.
std::vector<SavedTensor> whole_tensors_in(const SharedFile& file);

// The same for a torch file whose tensors may be one rank's parts. `saved_object` is its own.
std::vector<SavedTensor> tensors_in(const SharedFile& file,
                                    const formats::pickle::Document& saved_object);
void require_all_tensors(const TagFile& file);

// For a rank's part of a DTensor or a ShardedTensor: how many of its last keys lie inside that.
// For any other tensor, 0.
size_t keys_below_sharded_tensor(const formats::Tensor& tensor);

// By name: where the tensors of a safetensors file start in the whole ones, if torch recorded it.
using ShardOffsets = std::map<std::string, std::vector<uint64_t>>;
ShardOffsets recorded_shard_offsets(const TagFile& file);

// What the keys lead to in a pickled object, and the name that they make.
const formats::pickle::Value& value_at(const formats::pickle::Value& root,
                                       std::span<const formats::Key> keys);
std::string name_of_keys(std::span<const formats::Key> keys);

// Whether trainers save a model's state dict under this key.
bool is_model_key(std::string_view key);

// What a file or folder holds, going by its name: Role::other for bookkeeping such as
// "rng_state.pth".
Role role_of_file(std::string_view name);

// Adds each tensor to its set, under the name that it has there, or else to the bookkeeping.
// `usual` takes those whose keys say nothing.
void add_by_role(JoinedTag& joined, std::vector<SavedTensor> tensors, Role usual);

}  // namespace ckptfs::checkpoint

#include "ops/reports/change_estimate.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "ops/reports/diff.h"
#include "ops/reports/value_change.h"

namespace ckptfs::ops {
namespace {

// The tensors for which one estimate is made.
struct SampledGroup {
  uint64_t values = 0;
  uint64_t new_values = 0;
  std::vector<ComparedChunk> unshared;

  void add(const TagTensor* before, const TagTensor& after) {
    values += after.tensor->elements();
    if (before == nullptr || !are_comparable(*before->tensor, *after.tensor)) {
      new_values += after.tensor->elements();
      return;
    }
    for_each_chunk_of(before, after, 0, [&](const ComparedChunk& chunk) {
      if (!chunk.is_shared()) unshared.push_back(chunk);
    });
  }
};

// The two tags' tensors, paired. What it hands out lasts as long as it does.
class SampledPairs {
 public:
  SampledPairs(const Tag& base, const Tag& tag)
      : base_(as_counterpart_of(tag, base)), before_(tensors_of(base_)), after_(tensors_of(tag)) {}

  void visit(const NameFilter& filter,
             const std::function<void(const TagTensor*, const TagTensor&)>& take) const {
    const auto pairs = pair_tensors(after_, before_);
    for (size_t i = 0; i < after_.size(); ++i) {
      if (filter.admits(after_[i])) take(pairs[i] ? &before_[*pairs[i]] : nullptr, after_[i]);
    }
  }

 private:
  const Tag base_;
  const std::vector<TagTensor> before_;
  const std::vector<TagTensor> after_;
};

// Blocks of one type that coded to a like size have changed about equally, so a sample that is
// spread evenly along this order needs few of them.
void sort_by_stored_density(Tree& tree, std::vector<ComparedChunk>& chunks) {
  std::vector<std::tuple<DType, double, size_t>> keys;
  for (size_t i = 0; i < chunks.size(); ++i) {
    const formats::Tensor& tensor = *chunks[i].after->tensor;
    double density = 0;
    const auto manifest = chunks[i].after->file->view->manifest();
    if (manifest && tensor.strides.empty()) {
      const uint64_t offset = tensor.offset + chunks[i].first * size_of(tensor.dtype);
      const BlockId id = manifest->blocks[manifest->map.locate(offset).block];
      if (id != 0) {
        const BlockRecord block = tree.store().read().block(id);
        density = static_cast<double>(block.stored) / block.size;
      }
    }
    keys.emplace_back(tensor.dtype, density, i);
  }
  std::ranges::sort(keys);
  std::vector<ComparedChunk> sorted;
  sorted.reserve(keys.size());
  for (const auto& key : keys) sorted.push_back(chunks[std::get<size_t>(key)]);
  chunks = std::move(sorted);
}

uint64_t values_in_chunks(const std::vector<ComparedChunk>& chunks) {
  uint64_t values = 0;
  for (const ComparedChunk& chunk : chunks) values += chunk.count;
  return values;
}

// Picks the chunks at evenly spaced values. Each one's `owner` says for how many values it stands.
std::vector<ComparedChunk> pick_sample(std::vector<ComparedChunk> chunks, uint64_t blocks) {
  const uint64_t values = values_in_chunks(chunks);
  if (blocks == 0 || values <= blocks * kChunkElements) {
    for (ComparedChunk& chunk : chunks) chunk.owner = chunk.count;
    return chunks;
  }
  const uint64_t stride = values / blocks;
  std::vector<ComparedChunk> picked;
  uint64_t passed = 0;
  for (ComparedChunk& chunk : chunks) {
    passed += chunk.count;
    if (picked.size() * stride + stride / 2 >= passed) continue;
    chunk.owner = stride;
    picked.push_back(chunk);
  }
  return picked;
}

ChangeEstimate estimate_group(const SampledGroup& group, const ChangeSampling& sampling) {
  const std::vector<ComparedChunk> sample = pick_sample(group.unshared, sampling.blocks);
  ChangeEstimate estimate{.values = group.values,
                          .is_exact = sample.size() == group.unshared.size()};
  long double stood_for = 0;
  long double changed = 0;
  long double distance = 0;
  long double squares = 0;
  ChunkMeter meter(sampling.pool, sampling.progress, 0, [&](const auto& chunk, const auto& sums) {
    const long double weight = static_cast<long double>(chunk.owner) / chunk.count;
    stood_for += chunk.owner;
    changed += weight * sums.changed;
    distance += weight * sums.squared_distance;
    squares += weight * sums.squares_before;
    estimate.met_non_finite |= sums.new_nan + sums.new_inf > 0;
  });
  for (const ComparedChunk& chunk : sample) meter.add(chunk);
  meter.flush();

  const auto unshared = static_cast<long double>(values_in_chunks(group.unshared));
  if (stood_for > 0) changed = changed / stood_for * unshared;
  if (group.values > 0) {
    estimate.share = static_cast<double>((changed + group.new_values) / group.values);
  }
  const uint64_t compared = group.values - group.new_values;
  if (distance == 0 && compared > 0) {
    estimate.relative_l2 = 0;
  } else if (squares > 0) {
    // The shared blocks are taken to hold values as large as the others'.
    estimate.relative_l2 = static_cast<double>(std::sqrt(distance / squares * unshared / compared));
  }
  return estimate;
}

}  // namespace

ChangeEstimate estimate_change(Tree& tree, const Tag& base, const Tag& tag,
                               const ChangeSampling& sampling) {
  const SampledPairs pairs(base, tag);
  SampledGroup group;
  pairs.visit(sampling.filter,
              [&](const TagTensor* before, const TagTensor& after) { group.add(before, after); });
  sort_by_stored_density(tree, group.unshared);
  return estimate_group(group, sampling);
}

std::vector<LayerChange> estimate_layer_changes(const Tag& base, const Tag& tag,
                                                const ChangeSampling& sampling) {
  const SampledPairs pairs(base, tag);
  // Chunks stay in file order, so that each step samples the same ones and steps can be compared.
  std::map<std::string, SampledGroup> groups;
  pairs.visit(sampling.filter, [&](const TagTensor* before, const TagTensor& after) {
    const Role role = checkpoint::role_of_tensor(after.file->path, after.name());
    // Counters such as Adam's steps and BatchNorm's batches would drown the values beside them.
    const bool is_counter = after.tensor->shape.empty();
    if (role == Role::other || is_counter) return;
    groups[role == Role::model ? std::string(checkpoint::layer_of_tensor(after.name()))
                               : layer_for_role(role)]
        .add(before, after);
  });
  std::vector<LayerChange> layers;
  layers.reserve(groups.size());
  for (const auto& [layer, group] : groups)
    layers.push_back({layer, estimate_group(group, sampling)});
  return layers;
}

}  // namespace ckptfs::ops

#include "checkpoint/frameworks/deepspeed_partitions.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "formats/findings.h"
#include "formats/saturating.h"

namespace ckptfs::checkpoint::deepspeed {
namespace {

using formats::saturating_add;

// Elements [first, first + count) of a parameter, which start at `offset` in a rank's partition.
struct RankShare {
  size_t rank = 0;
  uint64_t offset = 0;
  uint64_t count = 0;
  uint64_t first = 0;
};

struct FlatParameter {
  std::string name;
  std::vector<uint64_t> shape;
  uint64_t elements = 1;
  std::vector<RankShare> shares;
};
using FlatGroup = std::vector<FlatParameter>;

FlatGroup parameters_in(const formats::pickle::Value& shapes, const TagFile& file) {
  FlatGroup group;
  const auto entries = shapes.entries();
  for (size_t i = 0; i < entries.size(); i += 2) {
    FlatParameter& parameter = group.emplace_back();
    parameter.name = entries[i]->text();
    const auto shape = entries[i + 1]->counts(formats::kMaxRank);
    parameter.shape = shape.value_or(std::vector<uint64_t>());
    for (const uint64_t length : parameter.shape)
      parameter.elements = formats::saturating_multiply(parameter.elements, length);
    if (!shape || parameter.name.empty() || parameter.elements > formats::kMaxElements) {
      fail(EINVAL, "the shape of {} in {} makes no sense", formats::quoted_name(parameter.name),
           printable(file.path));
    }
  }
  return group;
}

// Stage 3 cuts each parameter into equal parts, of which the last may be padding.
// Returns the length of a part.
uint64_t share_equally(FlatParameter& parameter, size_t world_size, uint64_t offset) {
  const uint64_t part = divide_up(parameter.elements, world_size);
  for (size_t rank = 0; rank * part < parameter.elements; ++rank) {
    const uint64_t first = rank * part;
    parameter.shares.push_back({rank, offset, std::min(part, parameter.elements - first), first});
  }
  return part;
}

void place_in_stage3(FlatGroup& group, size_t index, const Ranks& ranks) {
  uint64_t used = 0;
  for (FlatParameter& parameter : group)
    used = saturating_add(used, share_equally(parameter, ranks.optimizers.size(), used));
  for (const OptimizerRank& rank : ranks.optimizers) {
    const uint64_t held = rank.groups[index].master->elements();
    if (held == used) continue;
    fail(EINVAL, "{} holds {} weights of parameter group {}, but the model's shapes call for {}",
         printable(rank.file->path), held, index, used);
  }
}

// Stages 1 and 2 lay a group's parameters end to end, and cut the result into partitions.
void place_end_to_end(FlatGroup& group, size_t index, const Ranks& ranks) {
  const bool has_gaps = !ranks.gaps.empty();
  if (has_gaps && (index >= ranks.gaps.size() || ranks.gaps[index].size() != group.size()))
    fail(EINVAL, "the alignment paddings do not match parameter group {}", index);
  std::vector<uint64_t> starts{0};  // of each partition, and then the end of the last
  for (const OptimizerRank& rank : ranks.optimizers)
    starts.push_back(saturating_add(starts.back(), rank.groups[index].master->elements()));
  uint64_t used = 0;
  size_t rank = 0;
  for (size_t i = 0; i < group.size(); ++i) {
    const uint64_t end = saturating_add(used, group[i].elements);
    for (uint64_t next = used; next < std::min(end, starts.back());) {
      while (starts[rank + 1] <= next) ++rank;
      const uint64_t count = std::min(end, starts[rank + 1]) - next;
      group[i].shares.push_back({rank, next - starts[rank], count, next - used});
      next += count;
    }
    used = saturating_add(end, has_gaps ? ranks.gaps[index][i] : 0);
  }
  const uint64_t alignment = 2 * ranks.optimizers.size();  // to which the group is padded
  if (used > starts.back() || divide_up(used, alignment) != divide_up(starts.back(), alignment)) {
    fail(EINVAL,
         "the ranks hold {} weights of parameter group {}, but the model's shapes call for {}",
         starts.back(), index, used);
  }
}

std::vector<FlatGroup> placed_groups(const Ranks& ranks) {
  const TagFile& model_file = *ranks.model_files.front();
  const auto listed = ranks.model.root().find("param_shapes").items();
  for (const OptimizerRank& rank : ranks.optimizers) {
    if (rank.groups.size() == listed.size()) continue;
    fail(EINVAL, "{} holds {} parameter groups, but {} gives the shapes of {}",
         printable(rank.file->path), rank.groups.size(), printable(model_file.path), listed.size());
  }
  std::vector<FlatGroup> groups;
  // A pickle can repeat a group at no cost, so this also bounds the memory.
  std::unordered_set<std::string> names;
  for (const auto* shapes : listed) {
    for (const FlatParameter& parameter : groups.emplace_back(parameters_in(*shapes, model_file))) {
      if (names.insert(parameter.name).second) continue;
      fail(EINVAL, "{} lists the parameter {} twice", printable(model_file.path),
           formats::quoted_name(parameter.name));
    }
  }
  for (size_t i = 0; i < groups.size(); ++i)
    (ranks.stage == 3 ? place_in_stage3 : place_end_to_end)(groups[i], i, ranks);
  return groups;
}

// `partitions` has a whole piece for each rank.
WholeTensor cut_parameter(const FlatParameter& parameter, const std::vector<Piece>& partitions) {
  const formats::Tensor& model = *partitions.front().stored;
  WholeTensor tensor{.name = parameter.name,
                     .dtype = model.dtype,
                     .foreign_type = model.foreign_type,
                     .shape = parameter.shape};
  tensor.pieces.reserve(parameter.shares.size());
  for (const RankShare& share : parameter.shares) {
    Piece& piece = tensor.pieces.emplace_back(partitions[share.rank]);
    piece.stored_first = share.offset;
    piece.count = share.count;
    piece.first = share.first;
  }
  return tensor;
}

// One of the optimizer's tensors, from each rank.
std::vector<Piece> state_of_ranks(const Ranks& ranks, size_t group, const std::string& key,
                                  bool is_per_weight) {
  std::vector<Piece> pieces;
  for (const OptimizerRank& rank : ranks.optimizers) {
    const Partition& partition = rank.groups[group];
    const auto state = partition.state.find(key);
    if (state == partition.state.end()) {
      fail(EINVAL, "{} lacks the optimizer's {} for parameter group {}", printable(rank.file->path),
           formats::quoted_name(key), group);
    }
    const uint64_t held = state->second->elements();
    const uint64_t weights = partition.master->elements();
    if (is_per_weight && held != weights && held != saturating_add(weights, partition.padding)) {
      fail(EINVAL,
           "the optimizer's {} in {} has {} elements for {} weights, so it cannot be divided among "
           "the parameters",
           formats::quoted_name(key), printable(rank.file->path), held, weights);
    }
    pieces.push_back(whole_piece(rank.file, *state->second));
  }
  return pieces;
}

void add_group_state(const Ranks& ranks, size_t index, const FlatGroup& group,
                     std::vector<WholeTensor>& tensors) {
  for (const auto& [key, stored] : ranks.optimizers.front().groups[index].state) {
    const bool is_per_weight = !stored->shape.empty() && key != "step";
    const std::vector<Piece> pieces = state_of_ranks(ranks, index, key, is_per_weight);
    for (const FlatParameter& parameter : group) {
      WholeTensor tensor = is_per_weight ? cut_parameter(parameter, pieces)
                                         : whole_tensor(pieces.front().file, *stored);
      tensor.name = parameter.name + '.' + key;
      // A group has one counter on each rank, so one parameter is enough to list the copies.
      if (!is_per_weight && &parameter == group.data())
        tensor.replicas.assign(pieces.begin() + 1, pieces.end());
      tensors.push_back(std::move(tensor));
    }
  }
}

TensorSet optimizer_state(const Ranks& ranks, const std::vector<FlatGroup>& groups) {
  try {
    TensorSet set;
    for (size_t i = 0; i < groups.size(); ++i) add_group_state(ranks, i, groups[i], set.tensors);
    return set;
  } catch (const Error& error) {
    return {.problem = error.what()};
  }
}

}  // namespace

Trained cut_partitions(const Ranks& ranks) {
  const std::vector<FlatGroup> groups = placed_groups(ranks);
  Trained trained{.optimizer = optimizer_state(ranks, groups)};
  for (size_t i = 0; i < groups.size(); ++i) {
    std::vector<Piece> partitions;
    for (const OptimizerRank& rank : ranks.optimizers)
      partitions.push_back(whole_piece(rank.file, *rank.groups[i].master));
    for (const FlatParameter& parameter : groups[i])
      trained.master.push_back(cut_parameter(parameter, partitions));
  }
  return trained;
}

std::vector<WholeTensor> join_frozen(const Ranks& ranks) {
  FlatGroup frozen =
      parameters_in(ranks.model.root().find("frozen_param_shapes"), *ranks.model_files.front());
  if (frozen.empty()) return {};
  std::vector<std::vector<Piece>> fragments(frozen.size());
  for (const SharedFile& file : ranks.model_files) {
    const StoredTensors stored(file, "frozen_param_fragments.");
    for (size_t i = 0; i < frozen.size(); ++i)
      fragments[i].push_back(whole_piece(file, stored.at(frozen[i].name)));
  }
  std::vector<WholeTensor> tensors;
  for (size_t i = 0; i < frozen.size(); ++i) {
    const uint64_t part = share_equally(frozen[i], ranks.model_files.size(), 0);
    for (const Piece& fragment : fragments[i]) {
      if (fragment.count == part) continue;
      fail(EINVAL, "{} holds {} elements of the frozen parameter {}, but its shape calls for {}",
           printable(fragment.file->path), fragment.count, formats::quoted_name(frozen[i].name),
           part);
    }
    tensors.push_back(cut_parameter(frozen[i], fragments[i]));
  }
  return tensors;
}

}  // namespace ckptfs::checkpoint::deepspeed

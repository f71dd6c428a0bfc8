#pragma once

// The files of a DeepSpeed tag, found to be complete and to come from one save. Plain data.

#include <map>
#include <unordered_map>

#include "checkpoint/folder.h"
#include "formats/pickle/value.h"

namespace ckptfs::checkpoint::deepspeed {

// The tensors of a file whose names start with a prefix, by the rest of their names.
class StoredTensors {
 public:
  StoredTensors(SharedFile file, std::string prefix);

  const SharedFile& file() const { return file_; }
  const std::vector<std::string_view>& names() const { return names_; }  // in their saved order
  const formats::Tensor* find(std::string_view name) const;
  // Throws EINVAL, naming the file, if there is none.
  const formats::Tensor& at(std::string_view name) const;

 private:
  SharedFile file_;
  std::string prefix_;
  std::vector<std::string_view> names_;
  std::unordered_map<std::string_view, const formats::Tensor*> by_name_;
};

// One rank's share of one group of parameters.
struct Partition {
  const formats::Tensor* master = nullptr;
  uint64_t padding = 0;  // elements that the optimizer's tensors have beyond those of `master`
  std::map<std::string, const formats::Tensor*> state;  // such as "exp_avg"
};

struct OptimizerRank {
  SharedFile file;
  std::vector<Partition> groups;
};

struct Ranks {
  uint64_t stage = 0;               // 0 also for BF16_Optimizer, which partitions as stage 1 does
  formats::pickle::Document model;  // rank 0's model states
  std::vector<SharedFile> model_files;    // one for each rank in stage 3, else one
  std::vector<OptimizerRank> optimizers;  // none without partitions
  // By group, the unused elements after each parameter. Empty if there are none.
  std::vector<std::vector<uint64_t>> gaps;
};

inline constexpr std::string_view kModelSuffix = "_model_states.pt";
inline constexpr std::string_view kOptimizerSuffix = "_optim_states.pt";
bool is_rank_file(std::string_view name);

// From model states: into how many parts tensor and pipeline parallelism cut the model.
uint64_t model_slices_of(const formats::pickle::Value& model);

// From an optimizer's state. Stages 1 and 2 give a count for each parameter group.
std::optional<uint64_t> world_size_of(const formats::pickle::Value& optimizer);

// Throws ENOTSUP for a layout that cannot be joined, and EINVAL or ENOENT for a rank that is
// missing or belongs to another save.
Ranks open_ranks(const Folder& folder);

}  // namespace ckptfs::checkpoint::deepspeed

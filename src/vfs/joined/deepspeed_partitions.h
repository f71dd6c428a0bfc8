#pragma once

// Cuts ZeRO's flat partitions into parameters. The functions throw EINVAL where sizes do not fit.

#include "vfs/joined/checkpoint.h"
#include "vfs/joined/deepspeed_ranks.h"

namespace ckptfs::joined::deepspeed {

struct Trained {
  std::vector<Tensor> master;
  TensorSet optimizer;
};
Trained cut_partitions(const Ranks& ranks);

// The frozen parameters that stages 2 and 3 save apart from the module, in their saved types.
std::vector<Tensor> join_frozen(const Ranks& ranks);

}  // namespace ckptfs::joined::deepspeed

#pragma once

// Cuts ZeRO's flat partitions into parameters. The functions throw EINVAL where sizes do not fit.

#include "checkpoint/frameworks/deepspeed_ranks.h"
#include "checkpoint/joined/joined_tag.h"

namespace ckptfs::checkpoint::deepspeed {

struct Trained {
  std::vector<WholeTensor> master;
  TensorSet optimizer;
};
Trained cut_partitions(const Ranks& ranks);

// The frozen parameters that stages 2 and 3 save apart from the module, in their saved types.
std::vector<WholeTensor> join_frozen(const Ranks& ranks);

}  // namespace ckptfs::checkpoint::deepspeed

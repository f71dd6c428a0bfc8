#pragma once

// The names from the checkpoint layer that nearly every operation uses.

#include "checkpoint/joined/joined_tag.h"
#include "checkpoint/provenance.h"
#include "checkpoint/tag.h"

namespace ckptfs::ops {

using checkpoint::bracketed;
using checkpoint::kChunkElements;
using checkpoint::Provenance;
using checkpoint::Role;
using checkpoint::Tag;
using checkpoint::TagFile;
using checkpoint::TagTensor;
using checkpoint::WholeTensor;

}  // namespace ckptfs::ops

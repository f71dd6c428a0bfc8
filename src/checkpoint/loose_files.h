#pragma once

#include <span>

#include "checkpoint/folder.h"

// Checkpoints that are single files in a run's folder, among others that only look like them.
// Thread-safe.
namespace ckptfs::checkpoint {

enum class FileContent : uint8_t { weights, optimizer, other };

// Goes by its tensors, and by its name where those cannot be read.
FileContent content_of_file(Tree& tree, std::string_view name, const Inode& file);

// A file of state, with the names of the others beside it that are named for the same step.
struct LooseSave {
  std::string path;
  std::span<const std::string> partners;
};

// `earlier` holds the saves just before it in its series. Returns "" when nothing is wrong.
std::string why_loose_save_is_incomplete(Tree& tree, const LooseSave& save, const Inode& file,
                                         std::span<const LooseSave> earlier);

}  // namespace ckptfs::checkpoint

#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "base/os.h"

// Tells, by names and times alone, whether a save over an earlier one has got to all its files.
// Thread-safe.
namespace ckptfs::checkpoint {

// A file of state, with its mtime in the earlier save and now, if it was or is there.
struct OverwrittenFile {
  std::string_view path;
  std::optional<Time> before;
  std::optional<Time> now;
};

// In the order of growing doubt.
enum class Overwrite : uint8_t {
  whole,
  doubtful,    // a file is old or gone that may be yet to follow, or may be no part of each save
  reduced,     // the optimizer or all weights are gone, as after a kill at the same point each time
  unfinished,  // weights and training state are of different saves
};

Overwrite judge_overwrite(std::span<const OverwrittenFile> files);

// Whether the files that each save writes have all been saved once more, so that a doubtful save
// has ended. Here `before` is the time of a file's version before its last, if there was one.
bool has_come_round(std::span<const OverwrittenFile> files);

}  // namespace ckptfs::checkpoint

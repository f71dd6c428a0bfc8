#pragma once

#include "base/error.h"
#include "checkpoint/folder.h"

// Finds what may be checkpoints, mostly by names, so that a long run is quick to search.
// Thread-safe.
namespace ckptfs::checkpoint {

enum class SearchDepth : uint8_t {
  until_steps,  // a folder with steps in it is one run, and its other folders are left out
  every_folder,
};

struct Candidate {
  std::string path;
  Ino ino;
  std::vector<uint64_t> steps;
  // For a loose file: the other files of state beside it that are named for the same step.
  std::vector<std::string> partners;
};
using Series = std::vector<Candidate>;  // oldest first

// Sorts what a folder holds into series. It does not open folders that are named for a step.
std::vector<Series> find_series(const Folder& top, SearchDepth depth);

// Runs `look`, and returns what in the files kept it from finishing: damage, nonsense, or their
// removal meanwhile. A failure of the machine must not pass for an incomplete save, and is thrown.
std::string obstacle_to(const std::function<void()>& look);

// Finding and ordering candidates goes on in an outage, by names and times. Judging one does not.
bool is_outage(const Error& error);

}  // namespace ckptfs::checkpoint

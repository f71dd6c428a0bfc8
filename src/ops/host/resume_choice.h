#pragma once

#include <map>
#include <set>

#include "vfs/tree.h"

namespace ckptfs::ops {

// How a copy of a run must differ from it, for a trainer to find just one tag and resume from that.
struct ResumeChoice {
  using Entry = std::pair<Ino, std::string>;  // a folder, and a name in it

  std::set<Entry> left_out;               // the other saves
  std::map<Entry, std::string> trackers;  // the new text of those that name another save
};

// Throws unless `tag` lies in `run`. Safe beside writers.
ResumeChoice choose_for_resuming(Tree& tree, const std::string& run, const std::string& tag);

}  // namespace ckptfs::ops

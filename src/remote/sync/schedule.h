#pragma once

#include "remote/sync/outgoing.h"

namespace ckptfs::remote {

// Decides when a mount uploads what. No trainer says when a save is over, so a tag goes once it has
// been left alone, once the next has begun, or between two rewrites of it. Everything goes in the
// end. For one thread.
class Schedule {
 public:
  struct Choice {
    std::vector<OutgoingTag> due;  // the newest save first
    std::vector<OutgoingTag> later;
  };

  Choice choose(Store& store, const Merged& merged);

 private:
  // What has been seen of a path that the remote lacks.
  struct Sighting {
    uint64_t key = 0;
    Time first = 0;  // since it was last due
    Time last = 0;
    Time changed = 0;    // when its key last did
    Time rewritten = 0;  // when it last changed twice in quick succession
    int versions = 0;    // since it was last due
  };

  bool is_restless(const std::string& path) const;
  void note(const Outgoing& change);
  Time waited(const OutgoingTag& tag) const;
  bool is_file_due(Store& store, const OutgoingTag& tag) const;
  bool is_folder_due(Store& store, const Merged& merged, const OutgoingTag& tag,
                     Time next_begun) const;

  std::map<std::string, Sighting> sightings_;
  Time now_ = 0;
};

}  // namespace ckptfs::remote

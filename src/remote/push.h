#pragma once

#include "remote/outgoing.h"

namespace ckptfs::remote {

struct PushOptions {
  std::string top;  // what lies at or under this path
  // Chooses among the tags that have changed. With it, nothing is packed first, the files that
  // the remote already lists are not checked, and a missing remote is not created.
  std::function<void(std::vector<OutgoingTag>&)> choose;
  Progress progress;
};

struct PushReport {
  std::vector<std::string> tags;  // that gained something
  uint64_t files = 0;
  uint64_t logical_bytes = 0;
  uint64_t sent_bytes = 0;
  std::vector<Unpushed> held;    // not finished
  std::vector<Unpushed> failed;  // finished, but unreadable or too large
  std::vector<Conflict> conflicts;
};

// Makes the remote hold every finished file of the store, each tag whole or not at all, and mends
// what it has lost of them. It removes nothing. Safe beside writers, other pushes and collection.
PushReport push(Tree& tree, Remote& remote, const PushOptions& options);

}  // namespace ckptfs::remote

#pragma once

#include "remote/local_entry.h"

namespace ckptfs::remote {

// Something that a remote lacks.
struct Unpushed {
  std::string path;
  uint64_t bytes = 0;
  std::string reason;  // "" if nothing but time stands in the way
};

// What goes to a remote in one step: a checkpoint, or the loose files of a folder.
struct OutgoingTag {
  std::string path;
  bool is_checkpoint = false;
  std::vector<LocalEntry> changed;
  std::vector<LocalEntry> present;  // the remote has these versions
  Time last_change = 0;

  uint64_t changed_bytes() const;
};

// The store beside a remote, at one moment. Moving it keeps its entries' pointers good.
struct Outgoing {
  ledger::Agreements agreements;
  std::vector<OutgoingTag> tags;  // in the order in which to push them
  std::vector<Unpushed> held;     // not whole, so not among the tags
};

// Covers what lies at or under `top`, and throws ENOENT if nothing does. Without a catalog it goes
// by the ledger alone.
Outgoing survey_outgoing(Tree& tree, uint64_t remote, const Catalog* catalog,
                         const std::string& top);

}  // namespace ckptfs::remote

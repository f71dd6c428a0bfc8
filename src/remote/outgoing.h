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
  Time last_change = 0;             // of its logs, only if nothing else has changed
  std::string named;                // the checkpoint that a changed `latest` or link in it may name

  uint64_t changed_bytes() const;
  // For when `named` stays behind: moves what would name it from `changed` to `held`.
  void hold_pointers(std::vector<Unpushed>& held);
};

// The store beside a remote, at one moment. Moving it keeps its entries' pointers good.
struct Outgoing {
  ledger::Agreements agreements;
  std::vector<OutgoingTag> tags;  // in the order in which to push them
  std::vector<Unpushed> held;     // not whole, so not among the tags
};

// Telling which folders are checkpoints may read files that are only on a remote.
enum class Grouping : uint8_t { by_checkpoint, by_folder };

// Covers what lies at or under `top`, and throws ENOENT if nothing does. Without a catalog it goes
// by the ledger alone.
Outgoing survey_outgoing(Tree& tree, uint64_t remote, const Catalog* catalog,
                         const std::string& top, Grouping grouping = Grouping::by_checkpoint);

}  // namespace ckptfs::remote

#pragma once

// Brings a remote's names into the store. No file that the remote lacks is ever overwritten.

#include "remote/local_entry.h"

namespace ckptfs::remote {

enum class Intake : uint8_t {
  follow,  // names only; what has been deleted here stays deleted
  pull,    // bytes too
};

struct Arrival {
  std::string path;  // the entry's own, or beside it for a conflict
  const Entry* entry = nullptr;
  std::optional<Inode> occupant;
  bool is_here = false;  // the occupant is that version, and only the ledger lacks it
  Ino fetched = 0;       // set by a pull: a packed file with the entry's bytes, under any name
};

struct IncomingTag {
  std::string path;
  Time written = 0;
  std::vector<Arrival> arrivals;  // each folder before what it holds
};

// It points into its catalog.
struct Incoming {
  std::vector<IncomingTag> tags;  // oldest first
  std::vector<Conflict> conflicts;
  std::vector<std::string> kept;       // changed here since they came from the remote
  std::vector<std::string> withdrawn;  // borrowed names that the remote has lost, deepest first
  bool has_postponed = false;          // some path is being written, so ask again later
};

// Covers what lies at or under `top`.
Incoming survey_incoming(Db& db, uint64_t remote, const Catalog& catalog, const std::string& top,
                         Intake intake);

// All of the tag's arrivals appear at once. Throws EAGAIN if a path has changed since the survey,
// and ENOTDIR or EROFS if something of the store's stands in the way.
void place_arrivals(Tree& tree, const Remote& remote, const IncomingTag& tag, Intake intake);
void withdraw(Tree& tree, uint64_t remote, const std::vector<std::string>& paths);

}  // namespace ckptfs::remote

#pragma once

#include "remote/log.h"
#include "remote/sync/outgoing.h"

namespace ckptfs::remote {

struct PushReport {
  std::vector<std::string> tags;  // that gained something
  uint64_t files = 0;
  uint64_t logical_bytes = 0;
  uint64_t sent_bytes = 0;
  uint64_t name_changes = 0;         // removals and renames
  std::vector<Unpushed> unfinished;  // sent as they are, with their flaws marked
  std::vector<Unpushed> failed;      // stayed behind
  std::vector<Conflict> conflicts;
  std::vector<std::string> remarks;
};

struct SendOptions {
  // Tags that are not due yet, for which pointers and rotations may have to wait.
  std::span<const OutgoingTag> later;
  // For a mount: after this long it leaves the other saves for the next round, in which a newer
  // one may go first.
  std::optional<Time> time_for_saves;
  // Hears of the bytes dealt with, from any thread.
  Heartbeat heartbeat = [](uint64_t) {};
};

// Uploads `tags` in their order, each whole or not at all. Files that are not packed yet are packed
// first, and open ones go as far as they have come. Safe beside writers, other pushes and
// collection.
PushReport send_tags(Tree& tree, Remote& remote, Log& log, const Merged& merged,
                     std::vector<OutgoingTag> tags, const SendOptions& options);

struct PushOptions {
  std::string top;  // what lies at or under this path
  bool creates_remote = true;
  // Whether to put back objects that the remote has lost, if it is small enough to list them all.
  bool mends = true;
  Progress progress;
};

// Sends every change of the tree that the remote lacks.
PushReport push(Tree& tree, Remote& remote, const PushOptions& options);

// A sentence about this machine's clock, or "" while it agrees with the remote's.
std::string clock_remark(const Remote& remote, const Catalog& catalog, Time now);

}  // namespace ckptfs::remote

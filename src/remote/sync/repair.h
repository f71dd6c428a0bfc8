#pragma once

// Mends a remote from its own parity and from a store. Safe beside pushes and collection.

#include "remote/sync/push.h"
#include "store/health.h"

namespace ckptfs::remote {

// Sends again the store's files under `top` for which the remote lacks an object, or holds one that
// is known to be damaged. Finding them takes listing the whole remote.
void resend_broken_files(Tree& tree, Remote& remote, Log& log, const std::string& top,
                         PushReport& report);

// Writes back the objects that reads have had to mend.
void write_back_mended(Store& store, Remote& remote);

// What is wrong with the remote that reading its files does not show: objects that reads have had
// to mend, and damaged parity.
std::vector<std::string> hidden_damage(Remote& remote);

// Reads every object, and mends all that it can. The report has what is left.
HealthReport repair_remote(Tree& tree, Remote& remote, const Progress& progress);

}  // namespace ckptfs::remote

#pragma once

// Runs a command on a remote alone, with no mount and no store of the user's.

#include "cli/command.h"
#include "daemon/owner.h"

namespace ckptfs::cli {

// Uses a store in the temporary folder, which is removed afterwards. The remote is only read.
Exit run_on_remote(const Command& command, Arguments& arguments, Output& output);

// Brings the remote's names into that store. A command with run_on_owner calls this itself.
void show_remote(daemon::Owner& owner, const Arguments& arguments);

}  // namespace ckptfs::cli

#pragma once

#include <chrono>
#include <string>

#include "cli/command.h"
#include "daemon/owner.h"

// Gets a command to the process that owns its store.
namespace ckptfs::cli {

// How long to wait for an owner that holds its store but has no socket: it is starting or ending.
inline constexpr std::chrono::seconds kOwnerPatience{30};

// Runs a command in the process that owns the store. If none does, that is this one.
Exit run_on_store(const std::string& store, const Command& command, const Arguments& arguments,
                  Output& output);
// Runs `sync`, which also waits for uploads if the mount has --push.
void pack_and_push(const std::string& store, Output& output);

// Runs a command on the store of an owner in this process.
Exit run_in(daemon::Owner& owner, const Command& command, const Arguments& arguments,
            Output& output);

// The other end of run_on_store(), for Owner::serve().
int handle_request(daemon::Owner& owner, ByteView request, Output& output);

}  // namespace ckptfs::cli

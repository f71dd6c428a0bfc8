#pragma once

// What the commands share that own a store for long: `mount`, `run` and `watch`.

#include "cli/command.h"
#include "daemon/owner.h"

namespace ckptfs::cli {

// The options for the store and its remote.
std::vector<Parameter> store_parameters();
StoreOptions store_options_of(const Arguments& arguments);
// Throws EINVAL if they make no sense together. `folder` is the one that the trainer saves to.
void check_store_options(const Arguments& arguments, const std::string& store,
                         const std::string& folder);

// Opens or creates the store. From then on the process logs to STORE/log, and if it `logs_aloud`
// to standard error too. Throws EBUSY, naming the cause, if another process stays its owner.
std::unique_ptr<daemon::Owner> own_store(const std::string& store, const StoreOptions& options,
                                         bool logs_aloud, Output& output);

// Has the owner show the remote that the options name, if any.
void connect_remote(daemon::Owner& owner, const Arguments& arguments, Output& output);

}  // namespace ckptfs::cli

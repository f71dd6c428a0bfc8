#pragma once

#include <optional>
#include <string>

#include "cli/channel.h"
#include "cli/command.h"

namespace ckptfs::cli {

// How long to wait for an owner that holds its store but does not answer: it is starting or ending.
inline constexpr std::chrono::seconds kOwnerPatience{30};

// Runs a command in the process that owns the store. If none does, that is this one.
Exit run_on_store(const std::string& store, const Command& command, const Arguments& arguments,
                  Output& output);

// Nothing if no owner answers.
std::optional<Channel> reach_owner(const std::string& store);

}  // namespace ckptfs::cli

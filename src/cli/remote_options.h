#pragma once

// What the commands that reach a remote share.

#include "cli/command.h"
#include "remote/sync/push.h"

namespace ckptfs::cli {

// For commands that call `sync`: as --uploads, but no failure in a mount without --push.
inline constexpr const char* kUploadsIfAny = "uploads if any";

inline constexpr Parameter kRemoteArgument{"REMOTE", Kind::remote,
                                           "s3://bucket/prefix, or a folder"};

// In the user's process: replaces `text` by its URL, and adds the environment that reaches it.
void resolve_remote(std::string& text, Arguments& arguments);
remote::Address remote_address(const Arguments& arguments, std::string_view parameter);

Json unpushed_as_json(const std::vector<remote::Unpushed>& unpushed);
Json conflicts_as_json(const std::vector<remote::Conflict>& conflicts);
std::string describe_conflict(const remote::Conflict& conflict);

// Prints what a push has to say beside its result.
void note_push(const remote::PushReport& report, const Arguments& arguments, Output& output);

// SQLite needs a local disk. `store` need not exist yet.
void warn_of_network_disk(const std::string& store, Output& output);

}  // namespace ckptfs::cli

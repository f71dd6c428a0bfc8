#pragma once

// Runs the program that a profile's credential_process names.

#include <atomic>
#include <chrono>

#include "remote/s3/profile.h"

namespace ckptfs::remote::s3 {

// Splits at blanks, with a POSIX shell's quotes and backslashes but none of its expansions. Throws
// EINVAL for an open quote.
std::vector<std::string> split_command(std::string_view command);

// Returns what it prints. It gets the profile's variables and working folder, and no terminal.
// Throws EACCES if it fails or outlasts `limit`, and ECANCELED soon after `cancelled` is set.
// Errors quote neither its arguments nor its output, which may hold secrets.
std::string run_credential_process(const Profile& profile, std::chrono::milliseconds limit,
                                   const std::atomic<bool>& cancelled);

}  // namespace ckptfs::remote::s3

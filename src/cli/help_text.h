#pragma once

// What --help prints. It is laid out here because each release of CLI11 does that differently, and
// newer ones reflow the examples.

#include "cli/command.h"

namespace ckptfs::cli {

// One line, such as "ckptfs merge [OPTIONS] TAG...".
std::string usage_of(const Command& command);

std::string command_help(const Command& command);
std::string program_help();

}  // namespace ckptfs::cli

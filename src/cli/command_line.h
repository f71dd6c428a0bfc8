#pragma once

#include "cli/command.h"

namespace ckptfs::cli {

// As a command's last parameter, it takes the words after "--" just as they are.
inline constexpr Parameter kJobWords{.name = "COMMAND",
                                     .kind = Kind::text,
                                     .help = "After --, the job and its arguments",
                                     .repeats = true};

// All that the command takes, --store included.
std::vector<Parameter> parameters_of(const Command& command);

// What --help prints for a command, or for the whole program.
std::string help_text(const std::optional<std::string>& command);

// Parses and runs one command, prints any error, and returns the exit status.
int run_command_line(int argc, char** argv);

}  // namespace ckptfs::cli

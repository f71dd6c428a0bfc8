#pragma once

namespace ckptfs::cli {

// Parses and runs one command, prints any error, and returns the exit status.
int run_command_line(int argc, char** argv);

}  // namespace ckptfs::cli

#include <sstream>

#include "cli/command_line.h"

namespace ckptfs::cli {
namespace {

void check_help_usage(const Arguments& arguments) {
  if (const auto name = arguments.find("NAME")) command_named(*name);
}

Exit run_help(const Arguments& arguments, Output& output) {
  std::istringstream text(help_text(arguments.find("NAME")));
  for (std::string line; std::getline(text, line);) output.line(line);
  return Exit::done;
}

}  // namespace

Command help_command() {
  return {.name = "help",
          .summary = "Describe a command, or list them all",
          .details = "Prints the same as `ckptfs NAME --help`.",
          .examples = {"ckptfs help mount"},
          .parameters = {optional_argument("NAME", Kind::text, "A command")},
          .check_usage = check_help_usage,
          .run_here = run_help};
}

}  // namespace ckptfs::cli

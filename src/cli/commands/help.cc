#include <sstream>

#include "cli/help_text.h"

namespace ckptfs::cli {
namespace {

void check_help_usage(const Arguments& arguments) {
  if (const auto name = arguments.find("NAME")) command_named(*name);
}

Exit run_help(const Arguments& arguments, Output& output) {
  const auto name = arguments.find("NAME");
  std::istringstream text(name ? command_help(command_named(*name)) : program_help());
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

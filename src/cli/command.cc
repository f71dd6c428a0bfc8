#include "cli/command.h"

#include "base/error.h"
#include "command_list.h"

namespace ckptfs::cli {

namespace {

Command in_group(std::string_view group, Command command) {
  command.group = group;
  return command;
}

}  // namespace

#define CKPTFS_DECLARE(name, group) Command name##_command();
CKPTFS_COMMANDS(CKPTFS_DECLARE)

const std::vector<Command>& all_commands() {
#define CKPTFS_DESCRIBE(name, group) in_group(group, name##_command()),
  static const std::vector<Command> commands{CKPTFS_COMMANDS(CKPTFS_DESCRIBE)};
  return commands;
}

const Command& command_named(std::string_view name) {
  for (const Command& command : all_commands()) {
    if (command.name == name) return command;
  }
  fail(ENOENT, "ckptfs has no command {}", name);
}

std::vector<Parameter> parameters_of(const Command& command) {
  std::vector<Parameter> parameters = command.parameters;
  if (command.runs_on_store()) parameters.push_back(kStoreOption);
  return parameters;
}

std::vector<std::string> Command::values_of(Kind kind, const Arguments& arguments) const {
  std::vector<std::string> values;
  for (const Parameter& parameter : parameters) {
    if (parameter.kind != kind) continue;
    for (const std::string& value : arguments.all(parameter.name)) values.push_back(value);
  }
  return values;
}

}  // namespace ckptfs::cli

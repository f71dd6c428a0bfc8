#include "cli/help_text.h"

#include <fmt/core.h>

namespace ckptfs::cli {
namespace {

std::string row(std::string_view name, std::string_view meaning) {
  constexpr size_t kWidth = 26;
  if (name.size() > kWidth) return fmt::format("  {}\n", name) + row("", meaning);
  return fmt::format("  {:<{}}  {}\n", name, kWidth, meaning);
}

std::string options_heading() {
  return "\nOptions:\n" + row("-h,--help", "Print this help message and exit");
}

std::string row_of(const Parameter& parameter) {
  std::string name(parameter.name);
  if (!parameter.short_name.empty()) name = fmt::format("{},{}", parameter.short_name, name);
  if (!parameter.value_name.empty()) name += fmt::format(" {}", parameter.value_name);
  if (parameter.repeats && !parameter.is_option()) name += " ...";
  return row(name, parameter.help);
}

}  // namespace

std::string usage_of(const Command& command) {
  std::string text = fmt::format("ckptfs {} [OPTIONS]", command.name);
  for (const Parameter& parameter : command.parameters) {
    if (parameter.is_option()) continue;
    if (parameter.name == kJobWords.name) text += " --";
    const std::string word = fmt::format("{}{}", parameter.name, parameter.repeats ? "..." : "");
    text += parameter.optional ? " [" + word + "]" : " " + word;
  }
  return text;
}

std::string command_help(const Command& command) {
  std::string arguments;
  std::string options = options_heading();
  for (const Parameter& parameter : parameters_of(command))
    (parameter.is_option() ? options : arguments) += row_of(parameter);

  std::string text = fmt::format("{}\nUsage: {}\n", command.summary, usage_of(command));
  if (!arguments.empty()) text += "\nArguments:\n" + arguments;
  text += fmt::format("{}\n{}\n\nExamples:\n", options, command.details);
  for (const std::string_view example : command.examples) text += fmt::format("  {}\n", example);
  return text;
}

std::string program_help() {
  std::string text =
      "A filesystem that stores ML checkpoints as exact deltas of each other.\n"
      "Usage: ckptfs [OPTIONS] [COMMAND]\n";
  text += options_heading() + row("--version", "Display program version information and exit");
  std::string_view group;
  for (const Command& command : all_commands()) {
    if (command.group != group) text += fmt::format("\n{}:\n", command.group);
    group = command.group;
    text += row(command.name, command.summary);
  }
  return text +
         "\nExample:\n  ckptfs mount store ckpt\n  python train.py --out ckpt\n  ckptfs status "
         "ckpt\n"
         "\n`ckptfs help COMMAND` describes a command.\n";
}

}  // namespace ckptfs::cli

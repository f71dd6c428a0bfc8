#include "cli/command_line.h"

#include <unistd.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "base/error.h"
#include "base/text.h"
#include "cli/console.h"
#include "cli/dispatch.h"
#include "cli/help_text.h"
#include "cli/locate.h"
#include "cli/mount_helper.h"
#include "cli/quantities.h"
#include "cli/remote_store.h"
#include "fuse/mount_table.h"

namespace ckptfs::cli {
namespace {

// What is wrong with a value, or "".
std::string complaint_about(Kind kind, const std::string& value) {
  try {
    if (kind == Kind::count) parse_count(value);
    if (kind == Kind::count_or_all) parse_count_or_all(value);
    if (kind == Kind::size) parse_size(value);
    if (kind == Kind::duration) parse_duration(value);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

void add_parameter(CLI::App& app, const Parameter& parameter, Arguments& arguments) {
  const std::string name(parameter.name);
  const std::string names =
      parameter.short_name.empty() ? name : fmt::format("{},{}", parameter.short_name, name);
  if (parameter.kind == Kind::flag) {
    app.add_flag_callback(names, [&arguments, name] { arguments.values[name]; });
    return;
  }
  const auto keep = [&arguments, name](const CLI::results_t& values) {
    arguments.values[name] = values;
    return true;
  };
  CLI::Option* option = app.add_option(names, keep);
  option->type_name(std::string(parameter.value_name));
  option->check(
      [kind = parameter.kind](const std::string& value) { return complaint_about(kind, value); });
  if (!parameter.is_option())
    option->required(!parameter.optional && parameter.name != kJobWords.name);
  if (parameter.repeats) option->take_all();
  if (parameter.repeats && !parameter.is_option()) option->expected(1, -1)->allow_extra_args();
}

void add_command(CLI::App& program, const Command& command, Arguments& arguments) {
  CLI::App& app = *program.add_subcommand(std::string(command.name));
  app.formatter_fn([&command](auto&&...) { return command_help(command); });
  for (const Parameter& parameter : parameters_of(command))
    add_parameter(app, parameter, arguments);
}

bool takes_a_job(const Command& command) {
  return !command.parameters.empty() && command.parameters.back().name == kJobWords.name;
}

[[noreturn]] void fail_misplaced_job(const Command& command) {
  fail(EINVAL, "put the job after --, as in `{}`", command.examples[0]);
}

// Removes "--" and what follows, and returns the latter. CLI11 would read meaning into "[a,b]".
std::vector<std::string> split_off_job(std::vector<std::string>& words) {
  const auto is_named = [&](const Command& command) {
    return takes_a_job(command) && command.name == words[0];
  };
  const auto dashes = std::ranges::find(words, "--");
  if (dashes == words.end() || std::ranges::none_of(all_commands(), is_named)) return {};
  std::vector<std::string> job(dashes + 1, words.end());
  words.erase(dashes, words.end());
  return job;
}

void describe_program(CLI::App& program, Arguments& arguments) {
  program.name("ckptfs");
  program.set_version_flag("--version", "ckptfs " CKPTFS_VERSION);
  program.require_subcommand(0, 1);
  program.formatter_fn([](auto&&...) { return program_help(); });
  for (const Command& command : all_commands()) add_command(program, command, arguments);
}

void check_usage_of(const Command& command, const Arguments& arguments) {
  try {
    const bool makes_tag =
        std::ranges::count(command.parameters, kIntoOption.name, &Parameter::name) > 0;
    if (makes_tag && !arguments.has(kIntoOption.name))
      fail(EINVAL, "name the new tag with --into NEW");
    if (command.runs_on_remote && arguments.has(kRemoteAloneOption.name) &&
        arguments.has(kStoreOption.name) && !arguments.has("--repair")) {
      fail(EINVAL, "choose --remote or --store");
    }
    if (command.check_usage) command.check_usage(arguments);
  } catch (const Error& error) {
    fail(EINVAL, "{}; see `ckptfs {} --help`", error.what(), command.name);
  }
}

// Nothing when the user asked for help, which has then been printed.
const Command* parse(std::vector<std::string> words, Arguments& arguments) {
  std::vector<std::string> job = split_off_job(words);
  CLI::App program;
  describe_program(program, arguments);
  try {
    program.parse(std::vector<std::string>(words.rbegin(), words.rend()));
  } catch (const CLI::Success& request) {
    program.exit(request);
    return nullptr;
  } catch (const CLI::ParseError& error) {
    const auto chosen = program.get_subcommands();
    if (chosen.empty()) fail(EINVAL, "'{}' is not a command; see `ckptfs --help`", words[0]);
    const Command& command = command_named(chosen[0]->get_name());
    if (takes_a_job(command) && job.empty()) fail_misplaced_job(command);
    fail(EINVAL, "{}; see `ckptfs {} --help`", error.what(), command.name);
  }
  if (program.get_subcommands().empty()) fail(EINVAL, "name a command; see `ckptfs --help`");
  const Command& command = command_named(program.get_subcommands()[0]->get_name());
  if (takes_a_job(command)) {
    if (job.empty() || arguments.has(kJobWords.name)) fail_misplaced_job(command);
    arguments.values[std::string(kJobWords.name)] = std::move(job);
  }
  check_usage_of(command, arguments);
  return &command;
}

// A repair works on a store and a remote together, where there is a store.
bool runs_on_remote_alone(const Command& command, const Arguments& arguments) {
  if (!command.runs_on_remote || !arguments.has(kRemoteAloneOption.name)) return false;
  return !arguments.has("--repair") || (!arguments.has(kStoreOption.name) &&
                                        !arguments.has("DIR") && !mount_holding(real_path(".")));
}

Exit run_parsed(const Command& command, Arguments& arguments, Output& output) {
  arguments.terminal_columns = terminal_columns(STDOUT_FILENO);
  locate_host_paths(command, arguments);
  if (runs_on_remote_alone(command, arguments)) return run_on_remote(command, arguments, output);
  if (!command.runs_on_store() || arguments.has(command.runs_here_with)) {
    return command.run_here(arguments, output);
  }
  if (command.run_on_plain_folder != nullptr && !arguments.has(kStoreOption.name)) {
    const std::string folder = real_path(arguments.find("DIR").value_or("."));
    if (!mount_holding(folder) && !is_store(folder)) {
      arguments.values["DIR"] = {folder};
      return command.run_on_plain_folder(arguments, output);
    }
  }
  const std::string store =
      locate_store(command, arguments.find(kStoreOption.name), arguments, output);
  return run_on_store(store, command, arguments, output);
}

}  // namespace

int run_command_line(int argc, char** argv) {
  const bool is_helper = argc > 0 && base_name(argv[0]) == kMountHelperName;
  Console console;
  Exit status = Exit::usage;
  try {
    std::vector<std::string> words(argv + std::min(argc, 1), argv + argc);
    HelperRequest request;
    if (is_helper) {
      request = read_helper_request(words);
      words = request.words;
    }
    Arguments arguments;
    const Command* command = parse(words, arguments);
    status = Exit::failed;
    if (request.is_fake) return 0;
    if (request.user) become_user(*request.user);
    status = command != nullptr ? run_parsed(*command, arguments, console) : Exit::done;
  } catch (const std::exception& error) {
    const auto* known = dynamic_cast<const Error*>(&error);
    if (known == nullptr || known->code() != EPIPE) print_error(error.what());
  }
  die_of_pending_signal();
  return is_helper ? helper_status(status) : static_cast<int>(status);
}

}  // namespace ckptfs::cli

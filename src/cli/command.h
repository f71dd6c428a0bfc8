#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "cli/arguments.h"
#include "daemon/output.h"
#include "vfs/tree.h"

namespace ckptfs::daemon {
class Owner;
}  // namespace ckptfs::daemon

namespace ckptfs::cli {

using daemon::Output;
using Json = nlohmann::ordered_json;  // see reports/json.h

enum class Exit : uint8_t { done = 0, failed = 1, usage = 2, undecided = 3 };

// Decides how a value is checked, and how a path is rewritten, before the command sees it.
enum class Kind {
  flag,
  text,
  count,         // "8"
  count_or_all,  // "3", "all"
  size,          // "512M", "1.5 GiB"
  duration,      // "90s", "1h30m"
  // A path in a mount, or a name with --store. The command gets the path from the tree's root.
  tree_path,
  // The same, for one that the command makes or removes. Its last name is not followed if it is a
  // link, and it has no default.
  tree_name,
  // A path on this machine. The command gets it absolute. A command that runs on a tree never gets
  // one that overlaps its store or that store's mount.
  input_path,
  output_path,  // its last name is not followed if it is a link
  // Either of the two. The command gets the path from the tree's root if it lies in the store's
  // mount, and an absolute one otherwise. With --store, an input that this machine lacks is a name
  // in the store.
  input_anywhere,
  output_anywhere,
  remote,  // s3://bucket/prefix or a folder; see remote_options.h
};

struct Parameter {
  std::string_view name;  // "TAG" for a positional one, "--base" for an option
  Kind kind;
  std::string_view help;
  std::string_view value_name;  // for options that take a value
  std::string_view short_name;  // "-f"
  bool optional = false;        // for a positional one; a tree_path then defaults to "."
  bool repeats = false;

  bool is_option() const { return name.starts_with('-'); }
};

constexpr Parameter optional_argument(std::string_view name, Kind kind, std::string_view help) {
  return {.name = name, .kind = kind, .help = help, .optional = true};
}

constexpr Parameter repeated_option(std::string_view name, std::string_view help,
                                    std::string_view value_name) {
  return {
      .name = name, .kind = Kind::text, .help = help, .value_name = value_name, .repeats = true};
}

inline constexpr Parameter kIntoOption{"--into", Kind::tree_name,
                                       "The new tag, which must not exist", "NEW"};
inline constexpr Parameter kJsonFlag{"--json", Kind::flag, "Print the report as JSON"};
inline constexpr Parameter kRemoteAloneOption{
    "--remote", Kind::remote, "Take tags as names on this remote, with no mount or store",
    "REMOTE"};
inline constexpr Parameter kStoreOption{
    "--store", Kind::text, "Take tags as names inside this store, mounted or not", "STORE"};
// As a command's last parameter, it takes the words after "--" just as they are.
inline constexpr Parameter kJobWords{.name = "COMMAND",
                                     .kind = Kind::text,
                                     .help = "After --, the job and its arguments",
                                     .repeats = true};
// For commands about a whole store.
inline constexpr Parameter kAnyPathInMount =
    optional_argument("DIR", Kind::tree_path, "A path in the mount (default: .)");

// To add a command, write commands/NAME.cc with `Command NAME_command()` and list NAME in
// meson.build. Set one of the run functions; they throw Error to fail.
struct Command {
  std::string_view name;
  std::string_view summary;
  std::string_view details;
  std::vector<std::string_view> examples;
  std::vector<Parameter> parameters;
  // Throws Error if the arguments as typed make no sense together, which exits with 2. It runs
  // before any store is looked for. A function that parses the options will do.
  std::function<void(const Arguments& arguments)> check_usage;

  // Runs in the process that owns the store, which may be a mount's daemon, beside other commands.
  // So it uses no working directory, environment or standard stream. It gains --store.
  Exit (*run_on_tree)(Tree& tree, const Arguments& arguments, Output& output) = nullptr;
  // The same, for a command that needs more of the owner than its tree.
  Exit (*run_on_owner)(daemon::Owner& owner, Tree& tree, const Arguments& arguments,
                       Output& output) = nullptr;
  // Runs in the process that the user started.
  Exit (*run_here)(const Arguments& arguments, Output& output) = nullptr;
  // Runs there too, if DIR lies in no mount and no store is named. DIR is absolute.
  Exit (*run_on_plain_folder)(Arguments& arguments, Output& output) = nullptr;
  // For a command with both: the option that chooses run_here.
  std::string_view runs_here_with;
  // It waits for the weights of the tags that were just rotated away. Any command does that is
  // given a path through .history.
  bool needs_kept_weights = false;
  // Without --repair, it leaves a store of an older format as it is.
  bool only_reads = false;
  bool creates_store = false;
  // It lists kRemoteAloneOption, and with that gets a tree that shows only the remote.
  bool runs_on_remote = false;
  // Runs first when the store has no owner yet. Throws EBUSY if it turns out to have one.
  void (*before_opening)(const std::string& store, const Arguments& arguments,
                         Output& output) = nullptr;

  std::string_view group;  // its heading in --help, from meson.build

  bool runs_on_store() const { return run_on_tree != nullptr || run_on_owner != nullptr; }
  // The values given for its parameters of one kind.
  std::vector<std::string> values_of(Kind kind, const Arguments& arguments) const;
};

const std::vector<Command>& all_commands();
const Command& command_named(std::string_view name);
// All that the command takes, --store included.
std::vector<Parameter> parameters_of(const Command& command);

}  // namespace ckptfs::cli

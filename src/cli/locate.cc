#include "cli/locate.h"

#include <unistd.h>

#include <filesystem>

#include "base/error.h"
#include "base/subpath.h"
#include "base/text.h"
#include "cli/remote_options.h"
#include "cli/watchdog.h"
#include "fuse/mount_table.h"

namespace ckptfs::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kMostHostLinks = 40;

void check_not_empty(std::string_view path) {
  if (path.empty()) fail(ENOENT, "a path is empty; is a shell variable unset?");
}

// Empty if there is no link.
fs::path link_target(const fs::path& path) {
  const Watchdog watchdog(Watchdog::Of::mount, path);
  std::error_code no_link;
  return fs::read_symlink(path, no_link);
}

std::string path_in_tree(const MountEntry& mount, const std::string& path) {
  return join_path(mount.root, path_below(mount.mount_point, path).value_or(""));
}

// std::filesystem::weakly_canonical gives up at a dead mount, or at another user's.
fs::path follow(fs::path reached, const fs::path& rest, int& links) {
  for (const fs::path& name : rest) {
    if (name.empty() || name == ".") continue;
    if (name == "..") {
      reached = reached.parent_path();
      continue;
    }
    const fs::path target = link_target(reached / name);
    const bool no_link = target.empty();
    if (!no_link && ++links > kMostHostLinks) fail(ELOOP, "{} is a loop of links", name.string());
    reached = no_link ? reached / name : follow(reached, target, links);
  }
  return reached;
}

// As real_path(), for something to be made: a link in its place is not followed.
std::string real_new_path(std::string_view text) {
  while (text.size() > 1 && text.ends_with('/')) text.remove_suffix(1);
  const fs::path path(text);
  const fs::path name = path.filename();
  if (name.empty() || name == "." || name == "..") return real_path(text);
  return join_path(real_path((path.parent_path() / ".").string()), name.string());
}

[[noreturn]] void fail_outside_mounts(const std::string& text, const std::string& path) {
  const std::vector<MountEntry> mounts = mounts_of(path);
  if (!mounts.empty()) {
    fail(ENOENT, "{} is a store; name its mount point, {}, or use --store", text,
         mounts[0].mount_point);
  }
  fail(ENOENT, "{} is not inside a ckptfs mount; give its path in a mount, or add --store STORE",
       text);
}

// Turns a path in a mount into one in the tree. `first` is the mount of the first such path.
std::string name_in_mount(const std::string& text, Kind kind, std::optional<MountEntry>& first) {
  const std::string path = kind == Kind::tree_path ? real_path(text) : real_new_path(text);
  const auto mount = mount_holding(path);
  if (!mount) fail_outside_mounts(text, path);
  if (!first) first = mount;
  if (first->store != mount->store) {
    fail(EXDEV, "{} is in another store than {}; copy it over first", text, first->mount_point);
  }
  return path_in_tree(*mount, path);
}

// An owner that opened files through its own mount could end up waiting for itself.
void check_apart_from_store(const std::string& path, Kind kind, const std::string& store) {
  const auto overlaps = [&](const std::string& folder) {
    return path_below(folder, path) || (kind == Kind::input_path && path_below(path, folder));
  };
  if (overlaps(store)) fail(EINVAL, "{} overlaps the store {}; choose another path", path, store);
  for (const MountEntry& mount : mounts_of(store)) {
    if (!overlaps(mount.mount_point)) continue;
    fail(EINVAL, "{} overlaps the mount {}; choose a path outside it, or use cp to copy within it",
         path, mount.mount_point);
  }
}

std::string name_or_host_path(const std::string& text, Kind kind, const std::string& store,
                              bool takes_names) {
  const bool is_input = kind == Kind::input_anywhere;
  std::string path = is_input ? real_path(text) : real_new_path(text);
  if (const auto mount = mount_holding(path); mount && mount->store == store)
    return path_in_tree(*mount, path);
  const Watchdog watchdog(Watchdog::Of::mount, path);
  std::error_code unreachable;
  if (is_input && takes_names && !text.starts_with('/') && !text.starts_with("../") &&
      !fs::exists(path, unreachable)) {
    return name_in_store(text, store);
  }
  // Only files directly in a folder are read, so it may hold the store or its mount.
  check_apart_from_store(path, Kind::output_path, store);
  return path;
}

}  // namespace

std::string real_path(std::string_view path) {
  check_not_empty(path);
  int links = 0;
  return follow(path.starts_with('/') ? "/" : fs::current_path(), path, links);
}

std::string name_in_store(const std::string& text, const std::string& store) {
  check_not_empty(text);
  if (text.starts_with('/')) {
    const std::string path = real_path(text);
    const auto mount = mount_holding(path);
    if (mount && mount->store == store) return path_in_tree(*mount, path);
  }
  std::string name;
  for (const std::string_view part : split(text, '/')) {
    if (part == "..") fail(EINVAL, "with --store, {} must be a name inside the store", text);
    if (part != ".") name = join_path(name, part);
  }
  return name;
}

bool is_store(const std::string& folder) {
  return access(join_path(folder, "format").c_str(), F_OK) == 0 &&
         access(join_path(folder, "packs").c_str(), F_OK) == 0;
}

void locate_host_paths(const Command& command, Arguments& arguments) {
  for (const Parameter& parameter : command.parameters) {
    const auto given = arguments.values.find(parameter.name);
    if (given == arguments.values.end()) continue;
    for (std::string& path : given->second) {
      if (parameter.kind == Kind::input_path) path = real_path(path);
      if (parameter.kind == Kind::output_path) path = real_new_path(path);
      if (parameter.kind == Kind::remote) resolve_remote(path, arguments);
    }
  }
}

std::string locate_store(const Command& command, const std::optional<std::string>& store,
                         Arguments& arguments, Output& output) {
  std::string found = store ? real_path(*store) : "";
  std::optional<MountEntry> mount;
  for (const Parameter& parameter : command.parameters) {
    if (parameter.kind != Kind::tree_path && parameter.kind != Kind::tree_name) continue;
    const bool has_default = parameter.kind == Kind::tree_path && !parameter.is_option();
    if (!arguments.has(parameter.name) && !has_default) continue;
    const auto given = arguments.values.try_emplace(std::string(parameter.name), 1, ".").first;
    for (std::string& path : given->second) {
      path = store ? name_in_store(path, found) : name_in_mount(path, parameter.kind, mount);
    }
  }
  if (mount) {
    found = mount->store;
    arguments.mount_point = mount->mount_point;
    arguments.mount_root = mount->root;
    const Watchdog watchdog(Watchdog::Of::store, found);
    if (is_stale(*mount)) {
      output.note(fmt::format("the mount is dead; `ckptfs mount {} {}` revives it", found,
                              mount->mount_point));
    }
  }
  for (const Kind kind : {Kind::input_path, Kind::output_path, Kind::remote}) {
    for (const std::string& path : command.values_of(kind, arguments)) {
      check_apart_from_store(path, kind, found);
    }
  }
  for (const Parameter& parameter : command.parameters) {
    if (parameter.kind != Kind::input_anywhere && parameter.kind != Kind::output_anywhere) continue;
    const auto given = arguments.values.find(parameter.name);
    if (given == arguments.values.end()) continue;
    for (std::string& path : given->second) {
      path = name_or_host_path(path, parameter.kind, found, store.has_value());
    }
  }
  return found;
}

}  // namespace ckptfs::cli

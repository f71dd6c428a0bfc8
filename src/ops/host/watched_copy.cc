#include "ops/host/watched_copy.h"

#include <sys/stat.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.h"
#include "base/subpath.h"
#include "base/text.h"
#include "checkpoint/names.h"
#include "checkpoint/thinning/record.h"
#include "ops/draft.h"

namespace ckptfs::ops {
namespace {

// Whether the stored folder has steps in it that the trainer has since rotated away.
bool has_other_steps(const IndexView& index, Ino stored, std::optional<Inode> copy) {
  return std::ranges::any_of(index.list(stored), [&](const DirectoryEntry& entry) {
    const std::optional<Inode> same =
        copy && S_ISDIR(copy->mode) ? index.lookup(copy->ino, entry.name) : std::nullopt;
    if (checkpoint::is_step_name(entry.name) && checkpoint::plainly_names_a_tag(entry.name))
      return !same;
    return S_ISDIR(entry.mode) && has_other_steps(index, entry.ino, same);
  });
}

// A whole run looks like one tag once a model is saved at its top. Its older steps must stay.
void put_in_place(TreeEdit& edit, Ino from, Ino to, const std::string& name) {
  const std::optional<Inode> old = edit.lookup(to, name);
  const Inode copy = edit.lookup(from, name).value_or(Inode());
  if (old && S_ISDIR(old->mode) && S_ISDIR(copy.mode) && has_other_steps(edit, old->ino, copy)) {
    for (const DirectoryEntry& entry : edit.list(copy.ino))
      put_in_place(edit, copy.ino, old->ino, entry.name);
    return;
  }
  if (old && (S_ISDIR(old->mode) || S_ISDIR(copy.mode))) edit.remove_all({to, name}, true);
  edit.rename({from, name}, {to, name}, 0);
}

// What it consists of, in the folder that holds it. The watched folder may itself be the tag, which
// then stays while its entries are replaced.
std::vector<std::string> names_of(const std::string& path, const Stamps& stamps) {
  std::set<std::string> names;
  if (!path.empty()) names.emplace(base_name(path));
  for (const auto& [file, stamp] : stamps) {
    const std::string below = path_below(parent_path(path), file).value_or("");
    names.emplace(below.substr(0, below.find('/')));
  }
  return {names.begin(), names.end()};
}

bool has_numbered_weights(const Stamps& all, const std::string& run, Time since) {
  return std::ranges::any_of(part_of(all, run), [&](const auto& file) {
    const std::string_view name = base_name(file.first);
    return parent_path(file.first) == run && checkpoint::is_state_name(name) &&
           file.second.mtime >= since && !checkpoint::is_occasional_name(name) &&
           !checkpoint::is_companion_name(name) && !checkpoint::place_in_series(name).steps.empty();
  });
}

}  // namespace

WatchedCopy::WatchedCopy(Tree& tree, std::string folder, std::string destination)
    : tree_(tree), folder_(std::move(folder)), destination_(std::move(destination)) {}

std::string WatchedCopy::stored_path(const std::string& path) const {
  return join_path(destination_, path);
}

bool WatchedCopy::is_in_tree(const std::string& top, const Stamps& stamps) const {
  const IndexView index = tree_.store().read();
  return std::ranges::all_of(stamps, [&](const auto& one) {
    const Stamp& stamp = one.second;
    const std::optional<Inode> copy = index.resolve(join_path(top, one.first));
    // A link that leads out has become a copy of its target.
    if (!copy || stamp.type == S_IFLNK)
      return copy && (!S_ISLNK(copy->mode) || copy->target == stamp.target);
    return S_ISREG(copy->mode) && copy->size == stamp.size && copy->mtime == stamp.mtime;
  });
}

bool WatchedCopy::has_thinned(const std::string& path, Stamps stamps) const {
  const std::optional<Inode> stored = tree_.resolve(stored_path(path));
  if (!stored) return false;
  const auto record = checkpoint::thinning_in_force(tree_, stored_path(path), *stored);
  if (!record) return false;
  for (const std::string& dropped : record->dropped) stamps.erase(join_path(path, dropped));
  return !stamps.empty() && has(stamps);
}

Stamps WatchedCopy::newer_state(const Stamps& stamps) const {
  Stamps newer = stamps;
  std::erase_if(newer, [&](const auto& file) {
    return !is_state_path(file.first) || !tree_.resolve(stored_path(file.first)) || has({file});
  });
  return newer;
}

// The files at the top of a stored tag, or the loose ones that were saved with `path`.
Stamps WatchedCopy::earlier_save(const std::string& path, bool is_loose) const {
  if (is_loose && !checkpoint::place_in_series(base_name(path)).steps.empty()) return {};
  const std::string below(is_loose ? parent_path(path) : path);
  const IndexView index = tree_.store().read();
  const Inode folder = index.resolve(stored_path(below)).value_or(Inode());
  Stamps files;
  if (!S_ISDIR(folder.mode)) return files;
  for (const DirectoryEntry& entry : index.list(folder.ino)) {
    if (!S_ISREG(entry.mode) || !is_state_path(entry.name)) continue;
    files[join_path(below, entry.name)] = {.type = S_IFREG, .mtime = index.get(entry.ino).mtime};
  }
  if (!is_loose) return files;
  files = saved_together(files, below);
  return files.contains(path) ? files : Stamps();
}

checkpoint::Overwrite WatchedCopy::progress_of_overwrite(const std::string& path,
                                                         const Stamps& stamps,
                                                         const Stamps& all) const {
  std::vector<checkpoint::OverwrittenFile> files;
  for (const auto& [file, stamp] : stamps) {
    if (!is_state_path(file) || stamp.type != S_IFREG) continue;
    files.push_back({.path = file, .now = stamp.mtime});
    if (const auto stored = tree_.resolve(stored_path(file))) files.back().before = stored->mtime;
  }
  if (files.empty()) return checkpoint::Overwrite::whole;
  const Stamps earlier = earlier_save(path, stamps.contains(path));
  for (const auto& [file, stamp] : earlier) {
    if (all.contains(file)) continue;
    // A run that numbers its weights does not bring back those without a number. Numbered ones
    // that are closer to the earlier save are just copies that it kept.
    const bool is_replaced = !checkpoint::is_companion_name(base_name(file)) &&
                             stamps.contains(path) &&
                             has_numbered_weights(all, std::string(parent_path(path)),
                                                  std::midpoint(stamp.mtime, last_written(stamps)));
    if (!is_replaced) files.push_back({.path = file, .before = stamp.mtime});
  }
  return checkpoint::judge_overwrite(files);
}

CopyReport WatchedCopy::take(const std::string& path, const Stamps& stamps) {
  const std::string below(parent_path(path));
  const std::vector<std::string> names = names_of(path, stamps);
  if (names.empty()) return {};
  const Scratch scratch(tree_);
  const std::string copy = join_path(scratch.path(), "copy");
  CopyReport report =
      import_path(tree_, join_path(folder_, below), copy, {.only = names, .holds_files = true});
  Stamps copied;
  Stamps state;
  for (const auto& file : stamps) {
    copied.emplace(path_below(below, file.first).value_or(""), file.second);
    if (is_state_path(file.first)) state.insert(file);
  }
  if (!is_in_tree(copy, copied)) fail(EAGAIN, "it changed after it was judged");
  const bool is_same_save = !state.empty() && has(state);
  tree_.edit([&](TreeEdit& edit) {
    if (is_same_save) edit.keep_no_weights();
    const Ino from = edit.resolve(copy).value_or(Inode()).ino;
    const Ino to = edit.make_folders(kRootIno, stored_path(below));
    for (const std::string& name : names) put_in_place(edit, from, to, name);
  });
  tree_.sync_names();
  if (!stamps.contains(path)) {
    clear_place_aside(path);
  } else {
    for (const auto& [file, stamp] : state) clear_place_aside(file);
  }
  return report;
}

std::string WatchedCopy::place_aside(const std::string& path) const {
  return stored_path((path.empty() ? "last" : path) + ".tmp");
}

void WatchedCopy::clear_place_aside(const std::string& path) {
  const std::string aside = place_aside(path);
  if (!tree_.resolve(aside)) return;
  tree_.edit([&](TreeEdit& edit) {
    edit.keep_no_weights();
    edit.remove_all({edit.make_folders(kRootIno, parent_path(aside)), base_name(aside)}, true);
  });
}

std::string WatchedCopy::set_aside(const std::string& path, const Stamps& stamps) {
  clear_place_aside(path);
  if (path.empty() || stamps.contains(path)) {
    import_path(tree_, join_path(folder_, parent_path(path)), place_aside(path),
                {.only = names_of(path, stamps), .holds_files = true});
  } else {
    import_path(tree_, join_path(folder_, path), place_aside(path), {.holds_files = true});
  }
  return place_aside(path);
}

void WatchedCopy::remove(const std::string& path) {
  tree_.edit([stored = stored_path(path)](TreeEdit& edit) {
    const std::optional<Inode> folder = edit.resolve(parent_path(stored));
    if (folder && edit.resolve(stored)) edit.remove_all({folder->ino, base_name(stored)}, true);
  });
}

}  // namespace ckptfs::ops

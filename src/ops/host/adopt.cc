#include "ops/host/adopt.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "base/error.h"
#include "base/subpath.h"
#include "base/text.h"
#include "base/timespec.h"
#include "checkpoint/latest.h"
#include "checkpoint/names.h"
#include "ops/draft.h"
#include "ops/host/plain_folder.h"
#include "ops/host/writers.h"

namespace ckptfs::ops {
namespace {

// What lies beside the tags moves in batches, since each move waits for the disk several times.
constexpr uint64_t kLargestAdoptedBatch = 64 * kMiB;
constexpr size_t kMostNamesInBatch = 1000;

struct stat status_of_original(const std::string& path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) fail_errno("adopt", path);
  return status;
}

std::vector<std::string> names_in_order(const std::string& folder) {
  std::vector<std::string> names = Os::real().list(folder);
  std::ranges::sort(names, natural_less);
  return names;
}

// Visits all below the folder, each folder before what it holds, with paths from `folder`.
void walk_originals(const std::string& folder, const std::string& below,
                    const std::function<void(const std::string&, const struct stat&)>& visit) {
  for (const std::string& name : names_in_order(join_path(folder, below))) {
    const std::string path = join_path(below, name);
    const struct stat status = status_of_original(join_path(folder, path));
    visit(path, status);
    if (S_ISDIR(status.st_mode)) walk_originals(folder, path, visit);
  }
}

void require_no_writer(WriterSearch& search, const std::string& path) {
  if (const std::string writer = search.writer_of(path); !writer.empty()) {
    fail(EBUSY, "{} has {} open for writing; stop it, and run this again", writer, path);
  }
}

bool may_be_copy_of(const Inode& copy, const struct stat& original) {
  return (copy.mode & S_IFMT) == (original.st_mode & S_IFMT) &&
         (!S_ISREG(copy.mode) || std::cmp_equal(copy.size, original.st_size));
}

[[noreturn]] void fail_other_in_store(const std::string& path) {
  fail(EEXIST,
       "the store or its remote has something else in the place of {}; move one of the two away",
       path);
}

bool has_equal_bytes(Tree& tree, const std::string& source, const Inode& copy,
                     const std::function<void(size_t)>& on_compared) {
  const std::unique_ptr<File> original = Os::real().open(source, Os::Open::read);
  const std::shared_ptr<const FileView> view = tree.view(copy.ino);
  Buffer buffer(std::min<uint64_t>(kMiB, copy.size));
  ReadAhead ahead;
  for (uint64_t offset = 0; offset < copy.size;) {
    for (const Slice& slice : view->read_slices(offset, kMiB, &ahead)) {
      const size_t count = original->read_some(offset, buffer.span().first(slice.bytes.size()));
      if (!same_bytes(buffer.view().first(count), slice.bytes)) return false;
      offset += count;
      on_compared(count);
    }
  }
  return true;
}

// For a copy that passes may_be_copy_of().
bool has_equal_data(Tree& tree, const std::string& source, const Inode& copy,
                    const std::function<void(size_t)>& on_compared) {
  if (S_ISLNK(copy.mode)) return std::filesystem::read_symlink(source).string() == copy.target;
  return !S_ISREG(copy.mode) || has_equal_bytes(tree, source, copy, on_compared);
}

// A run may be named like a tag, as those of Hydra are. It does not move all at once.
template <typename Names>
bool are_those_of_a_run(const Names& names) {
  return std::ranges::count_if(names, [](std::string_view name) {
           return checkpoint::plainly_names_a_tag(name) && !checkpoint::is_tracker_name(name);
         }) >= 2;
}

// A tag moves all at once, so one that the store has in part is another save.
std::set<std::string> tags_in_both(Tree& tree, const std::string& folder) {
  const std::vector<std::string> stored = checkpoint::checkpoint_paths(tree, "");
  std::set<std::string> tags =
      stored.empty() ? std::set<std::string>() : PlainFolder(folder).tags();
  std::erase_if(tags, [&](const std::string& tag) {
    const auto is_below = [&](const std::string& other) { return other.starts_with(tag + '/'); };
    const Inode copy = tree.resolve(tag).value_or(Inode());
    if (tag.empty() || std::ranges::count(stored, tag) == 0 ||
        std::ranges::any_of(stored, is_below) || !S_ISDIR(copy.mode) ||
        !S_ISDIR(status_of_original(join_path(folder, tag)).st_mode))
      return true;
    std::set<std::string> names;
    for (const DirectoryEntry& entry : tree.list(copy.ino)) names.insert(entry.name);
    for (const std::string& name : Os::real().list(join_path(folder, tag))) names.insert(name);
    return are_those_of_a_run(names);
  });
  return tags;
}

class Adopter {
 public:
  Adopter(Tree& tree, const std::string& folder, const Progress& progress)
      : tree_(tree), folder_(folder), progress_(progress), tags_(PlainFolder(folder).tags()) {
    walk_originals(folder, "", [&](const std::string&, const struct stat& status) {
      if (S_ISREG(status.st_mode)) total_ += status.st_size;
    });
  }

  CopyReport run() && {
    // Others must not gain access that the folder denied them.
    if (tree_.list(kRootIno).empty()) {
      take_attributes("", kRootIno);
    } else {
      const uint32_t allowed = status_of_original(folder_).st_mode | S_IRWXU;
      tree_.change(kRootIno, {.mode = tree_.store().read().get(kRootIno).mode & allowed});
    }
    move_entries("", kRootIno);
    return report_;
  }

 private:
  // An original as it was when its copy was compared.
  struct Checked {
    std::string path;
    struct stat status;
  };

  void take_attributes(const std::string& path, Ino ino) {
    const std::string source = join_path(folder_, path);
    const struct stat status = status_of_original(source);
    import_attributes(tree_, source, ino);
    AttributeChange change{.mode = status.st_mode, .mtime = time_of(status.st_mtim)};
    // Whoever mounts must be able to write at the top.
    if (ino != kRootIno) std::tie(change.uid, change.gid) = std::tie(status.st_uid, status.st_gid);
    if (ino == kRootIno) change.mode = status.st_mode | S_IRWXU;
    tree_.change(ino, change);
  }

  // Trainers choose what to rotate away by a folder's time, so that of `directory` stays.
  void publish(Ino from, const std::vector<std::string>& names, Ino directory) {
    tree_.edit([&](TreeEdit& edit) {
      const Time mtime = edit.get(directory).mtime;
      for (const std::string& name : names)
        edit.rename({from, name}, {directory, name}, RENAME_NOREPLACE);
      edit.set_mtime(directory, mtime);
    });
  }

  Ino folder_for(const std::string& path, Ino directory) {
    const std::string name(base_name(path));
    if (const std::optional<Inode> known = tree_.store().read().lookup(directory, name))
      return known->ino;
    const Scratch scratch(tree_);
    const Ino made = tree_.make(scratch.directory(), name, own_node(S_IFDIR)).ino;
    take_attributes(path, made);
    publish(scratch.directory(), {name}, directory);
    return made;
  }

  void move_entries(const std::string& below, Ino directory) {
    std::vector<std::string> batch;
    uint64_t bytes = 0;
    const auto flush = [&] {
      if (!batch.empty()) move_batch(below, std::exchange(batch, {}), directory);
      bytes = 0;
    };
    for (const std::string& name : names_in_order(join_path(folder_, below))) {
      const std::string path = join_path(below, name);
      const struct stat status = status_of_original(join_path(folder_, path));
      const std::optional<Inode> known = tree_.store().read().lookup(directory, name);
      if (known && !may_be_copy_of(*known, status)) fail_other_in_store(join_path(folder_, path));
      if (S_ISDIR(status.st_mode) && (known || !is_moved_at_once(path))) {
        flush();
        move_entries(path, folder_for(path, directory));
        tree_.sync_names();
        remove_originals({{path, status}});
      } else if (known) {
        // The last attempt was stopped here.
        tree_.pack(known->ino, {});
        tree_.sync_names();
        std::vector<Checked> checked;
        if (!is_equal(path, *known, checked)) fail_other_in_store(join_path(folder_, path));
        remove_originals(checked);
      } else {
        batch.push_back(name);
        bytes += status.st_size;
        if (tags_.contains(path) || bytes >= kLargestAdoptedBatch ||
            batch.size() >= kMostNamesInBatch)
          flush();
      }
    }
    flush();
  }

  bool is_moved_at_once(const std::string& path) const {
    return tags_.contains(path) && !are_those_of_a_run(Os::real().list(join_path(folder_, path)));
  }

  void move_batch(const std::string& below, const std::vector<std::string>& names, Ino directory) {
    const Scratch scratch(tree_);
    const uint64_t before = report_.bytes;
    // Half of the way is the copying, and half the comparing.
    const Progress copying = [&](uint64_t done, uint64_t /*total*/) { show(before + done / 2); };
    const uint64_t copied =
        import_path(tree_, join_path(folder_, below), join_path(scratch.path(), "copy"),
                    {.progress = copying, .only = names, .is_exact = true})
            .bytes;
    shown_ = before + copied / 2;
    const Ino copy = tree_.lookup(scratch.directory(), "copy").value_or(Inode()).ino;
    std::vector<Checked> checked;
    for (const std::string& name : names) {
      if (is_equal(join_path(below, name), tree_.lookup(copy, name).value_or(Inode()), checked))
        continue;
      fail(EAGAIN, "{} differs from its copy, and stays. If a program changed it, run this again",
           join_path(folder_, join_path(below, name)));
    }
    publish(copy, names, directory);
    tree_.sync_names();
    remove_originals(checked);
  }

  // Adds what it has compared to `checked`, each folder after what it holds.
  bool is_equal(const std::string& path, const Inode& copy, std::vector<Checked>& checked) {
    const std::string source = join_path(folder_, path);
    const struct stat status = status_of_original(source);
    if (!may_be_copy_of(copy, status)) return false;
    if (!has_equal_data(tree_, source, copy, [&](size_t count) { show(shown_ += count / 2); }))
      return false;
    for (const std::string& name :
         S_ISDIR(copy.mode) ? names_in_order(source) : std::vector<std::string>()) {
      const Inode inner = tree_.store().read().lookup(copy.ino, name).value_or(Inode());
      if (!is_equal(join_path(path, name), inner, checked)) return false;
    }
    checked.push_back({path, status});
    return true;
  }

  void remove_originals(const std::vector<Checked>& originals) {
    WriterSearch writers;
    for (const auto& [path, then] : originals) {
      if (!S_ISREG(then.st_mode)) continue;
      const std::string source = join_path(folder_, path);
      require_no_writer(writers, source);
      const struct stat now = status_of_original(source);
      if (now.st_ino != then.st_ino || now.st_size != then.st_size ||
          time_of(now.st_mtim) != time_of(then.st_mtim)) {
        fail(EAGAIN, "{} changed after it was copied, so it stays beside its copy in the store",
             source);
      }
    }
    for (const auto& [path, then] : originals) {
      const std::string source = join_path(folder_, path);
      const std::string parent(parent_path(source));
      // People guard checkpoints with chmod a-w. The copy has the mode already.
      if (access(parent.c_str(), W_OK) != 0)
        chmod(parent.c_str(), status_of_original(parent).st_mode | S_IWUSR);
      if (unlinkat(AT_FDCWD, source.c_str(), S_ISDIR(then.st_mode) ? AT_REMOVEDIR : 0) != 0)
        fail_errno("remove", source);
      if (!S_ISREG(then.st_mode)) continue;
      ++report_.files;
      report_.bytes += then.st_size;
    }
    show(shown_ = report_.bytes);
  }

  void show(uint64_t done) const {
    if (progress_) progress_(std::min(done, total_), total_);
  }

  Tree& tree_;
  const std::string& folder_;
  const Progress& progress_;
  const std::set<std::string> tags_;
  uint64_t total_ = 0;
  uint64_t shown_ = 0;
  CopyReport report_;
};

}  // namespace

void require_adoptable(Tree& tree, const std::string& folder) {
  const dev_t device = status_of_original(folder).st_dev;
  const std::set<std::string> known_tags = tags_in_both(tree, folder);
  WriterSearch writers;
  walk_originals(folder, "", [&](const std::string& path, const struct stat& status) {
    const std::string source = join_path(folder, path);
    const std::string_view name = base_name(path);
    if (is_hidden_name(name) || is_draft_name(name))
      fail(EINVAL, "ckptfs keeps the name of {} for itself; rename it", source);
    const bool is_folder = S_ISDIR(status.st_mode);
    if (is_folder && status.st_dev != device)
      fail(EXDEV, "another filesystem is mounted at {}; unmount it", source);
    const int needed = is_folder ? R_OK | X_OK | (status.st_uid == geteuid() ? 0 : W_OK) : R_OK;
    if ((is_folder || S_ISREG(status.st_mode)) && access(source.c_str(), needed) != 0)
      fail_errno("adopt", source);
    if (S_ISREG(status.st_mode)) require_no_writer(writers, source);
    const std::optional<Inode> known = tree.store().read().resolve(path);
    if (!known && known_tags.contains(std::string(parent_path(path))))
      fail_other_in_store(std::string(parent_path(source)));
    if (known &&
        (!may_be_copy_of(*known, status) || !has_equal_data(tree, source, *known, [](size_t) {})))
      fail_other_in_store(source);
  });
}

CopyReport adopt(Tree& tree, const std::string& folder, const Progress& progress) {
  Scratch::discard_all(tree);
  return Adopter(tree, folder, progress).run();
}

}  // namespace ckptfs::ops

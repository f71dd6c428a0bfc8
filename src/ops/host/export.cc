#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <filesystem>
#include <map>

#include "base/error.h"
#include "base/range_set.h"
#include "base/text.h"
#include "base/timespec.h"
#include "checkpoint/names.h"
#include "ops/host/copy.h"
#include "ops/host/host_draft.h"
#include "ops/host/resume_choice.h"
#include "ops/host/salvage.h"
#include "store/file_view.h"
#include "vfs/paths.h"

namespace ckptfs::ops {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kExportReadBytes = 4 * kMiB;

struct ExportJob {
  Tree& tree;
  const Progress& progress;
  bool salvages;
  ResumeChoice choice;
};

// A name in an open folder. Every step goes through one and creates it exclusively, so no link,
// whether exported or planted, can lead a write elsewhere.
struct Place {
  int directory;
  std::string name;
  std::string path;       // from the scratch folder
  Ino source_folder = 0;  // that its neighbours come from; 0 if it has none
};

[[noreturn]] void fail_to_clobber(const std::string& path) {
  fail(EEXIST, "{} already exists; export to a new path or an empty folder", path);
}

Descriptor open_folder(int directory, const std::string& name) {
  Descriptor fd(openat(directory, name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!fd) fail_errno("open", name);
  return fd;
}

class Exporter {
 public:
  Exporter(const ExportJob& job, const Inode& top, const HostDraft& scratch)
      : tree_(job.tree),
        progress_(job.progress),
        salvages_(job.salvages),
        choice_(job.choice),
        scratch_(open_folder(AT_FDCWD, scratch.path())),
        total_bytes_(size_of(top)) {}

  // Returns the name that the copy got.
  std::string copy_in(const Inode& inode, const std::string& name) {
    copy(inode, {scratch_.get(), name, name});
    return S_ISREG(inode.mode) && !report_.losses.empty() ? report_.losses[0].saved_as : name;
  }

  void copy_contents_in(const Inode& folder) { copy_contents(folder, scratch_.get(), ""); }

  // Folders stay writable until now, so that they can be moved, or removed after a failure.
  // `top` is the path in the scratch folder that has become `destination`.
  void set_folder_modes(const std::string& top, const std::string& destination) const {
    const Descriptor moved = open_folder(AT_FDCWD, destination);
    for (const auto& [path, inode] : folders_) {
      const Descriptor folder = open_folder(moved.get(), fs::path(path).lexically_relative(top));
      check(fchmod(folder.get(), inode.mode & ALLPERMS), path);
    }
  }

  // `folder` is where the scratch folder's contents have gone.
  CopyReport report(const fs::path& folder) const {
    CopyReport report = report_;
    for (Loss& loss : report.losses) {
      loss.path = folder / loss.path;
      loss.saved_as = folder / loss.saved_as;
    }
    return report;
  }

 private:
  static void check(ssize_t result, const std::string& path) {
    if (result < 0) fail_errno("export", path);
  }

  uint64_t size_of(const Inode& inode) const {
    if (!S_ISDIR(inode.mode)) return S_ISREG(inode.mode) ? inode.size : 0;
    uint64_t size = 0;
    for (const DirectoryEntry& entry : tree_.list(inode.ino)) {
      if (is_draft_name(entry.name) || choice_.left_out.contains({inode.ino, entry.name})) continue;
      if (const auto child = tree_.lookup(inode.ino, entry.name)) size += size_of(*child);
    }
    return size;
  }

  void copy(const Inode& inode, const Place& to) {
    const char* name = to.name.c_str();
    std::optional<Loss> loss;
    if (const auto first = hard_links_.find(inode.ino); first != hard_links_.end()) {
      check(linkat(scratch_.get(), first->second.c_str(), to.directory, name, 0), to.path);
      if (S_ISREG(inode.mode)) total_bytes_ -= inode.size;
      return;
    }
    if (S_ISDIR(inode.mode)) {
      copy_folder(inode, to);
    } else if (S_ISREG(inode.mode)) {
      loss = copy_file(inode, to);
    } else if (S_ISLNK(inode.mode)) {
      check(symlinkat(inode.target.c_str(), to.directory, name), to.path);
    } else if (S_ISFIFO(inode.mode)) {
      check(mkfifoat(to.directory, name, inode.mode & ACCESSPERMS), to.path);
    } else {
      report_.warnings.push_back(fmt::format("left out {}, a device or socket", to.path));
      return;
    }
    if (!S_ISDIR(inode.mode) && inode.links > 1 && !loss) hard_links_.emplace(inode.ino, to.path);
    const std::array times{timespec_of(inode.atime), timespec_of(inode.mtime)};
    check(utimensat(to.directory, name, times.data(), AT_SYMLINK_NOFOLLOW), to.path);
    if (loss) mark_damaged(to, std::move(*loss));
  }

  void mark_damaged(const Place& file, Loss loss) {
    const std::string name = free_damaged_name(file);
    check(renameat(file.directory, file.name.c_str(), file.directory, name.c_str()), file.path);
    loss.path = file.path;
    loss.saved_as = fs::path(file.path).replace_filename(name);
    report_.losses.push_back(std::move(loss));
  }

  std::string free_damaged_name(const Place& file) const {
    for (unsigned attempt = 0;; ++attempt) {
      std::string ending(checkpoint::kDamagedSuffix);
      if (attempt > 0) ending = fmt::format(".{}{}", attempt, checkpoint::kDamagedSuffix);
      std::string name = file.name.substr(0, NAME_MAX - ending.size()) + ending;
      const bool is_to_come = file.source_folder != 0 && tree_.lookup(file.source_folder, name);
      if (!is_to_come && faccessat(file.directory, name.c_str(), F_OK, 0) != 0) return name;
    }
  }

  void copy_folder(const Inode& inode, const Place& to) {
    check(mkdirat(to.directory, to.name.c_str(), S_IRWXU), to.path);
    const Descriptor folder = open_folder(to.directory, to.name);
    copy_contents(inode, folder.get(), to.path);
    check(fsync(folder.get()), to.path);
    folders_.emplace_back(to.path, inode);
  }

  void copy_contents(const Inode& folder, int to, const std::string& path) {
    for (const DirectoryEntry& entry : tree_.list(folder.ino)) {
      if (is_draft_name(entry.name) || choice_.left_out.contains({folder.ino, entry.name}))
        continue;
      const std::string& name = entry.name;
      if (name == ".." || name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
        fail_damaged("the store holds the impossible name {}", name);
      }
      const auto child = tree_.lookup(folder.ino, name);
      if (!child) fail(ENOENT, "{} was removed during the export", join_path(path, name));
      copy(*child, {to, name, join_path(path, name), folder.ino});
    }
  }

  std::optional<Loss> copy_file(const Inode& inode, const Place& to) {
    const Descriptor file(
        openat(to.directory, to.name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR));
    check(file.get(), to.path);
    RangeSet lost;
    if (const auto text = choice_.trackers.find({to.source_folder, to.name});
        text != choice_.trackers.end()) {
      write_all(file.get(), bytes_of(text->second), to.path);
      report_.bytes += inode.size;
    } else {
      lost = copy_bytes(inode.ino, file.get(), to.path);
    }
    // Without setuid and setgid, since the copy changes owner.
    check(fchmod(file.get(), inode.mode & ACCESSPERMS), to.path);
    check(fsync(file.get()), to.path);
    ++report_.files;
    if (lost.total() == 0) return std::nullopt;
    return Loss{.ranges = lost.all(), .tensors = tensors_within(*tree_.view(inode.ino), lost)};
  }

  // Returns the ranges that could not be read.
  RangeSet copy_bytes(Ino ino, int to, const std::string& path) {
    const auto from = tree_.open(ino, O_RDONLY);
    RangeSet lost;
    for (uint64_t offset = 0, before = 1; offset != before;) {
      before = offset;
      for (const Slice& slice : read(*from, ino, offset, path, lost)) {
        write_all(to, slice.bytes, path);
        offset += slice.bytes.size();
      }
      report_.bytes += offset - before;
      if (progress_) progress_(report_.bytes, total_bytes_);
    }
    return lost;
  }

  Slices read(Handle& file, Ino ino, uint64_t offset, const std::string& path, RangeSet& lost) {
    try {
      return file.read(offset, kExportReadBytes);
    } catch (const Error& error) {
      if (!error.is_unreadable()) fail(error.code(), "cannot read {}: {}", path, error.what());
      if (!salvages_) {
        fail(error.code(),
             "cannot export {}: the store is damaged ({}); --salvage saves what is intact", path,
             error.what());
      }
    }
    return read_around_damage(*tree_.view(ino), {offset, offset + kExportReadBytes}, lost);
  }

  static void write_all(int fd, ByteView bytes, const std::string& path) {
    while (!bytes.empty()) {
      const ssize_t count = write(fd, bytes.data(), bytes.size());
      if (count < 0 && errno == EINTR) continue;
      check(count, path);
      bytes = bytes.subspan(count);
    }
  }

  Tree& tree_;
  const Progress& progress_;
  const bool salvages_;
  const ResumeChoice& choice_;
  const Descriptor scratch_;
  uint64_t total_bytes_;
  std::map<Ino, std::string> hard_links_;
  std::vector<std::pair<std::string, Inode>> folders_;  // each after those inside it
  CopyReport report_;
};

// The folder itself stays, since it may be a mount point or someone's working directory.
CopyReport export_into_folder(const ExportJob& job, const Inode& top, const fs::path& folder) {
  const HostDraft scratch(folder);
  Exporter exporter(job, top, scratch);
  exporter.copy_contents_in(top);
  for (const std::string& name : Os::real().list(scratch.path())) scratch.publish(name);
  exporter.set_folder_modes("", folder);
  return exporter.report(folder);
}

CopyReport export_to_new_path(const ExportJob& job, const Inode& top, const fs::path& path) {
  const HostDraft scratch(path.parent_path());
  Exporter exporter(job, top, scratch);
  scratch.publish(exporter.copy_in(top, path.filename()));
  if (S_ISDIR(top.mode)) exporter.set_folder_modes(path.filename(), path);
  return exporter.report(path.parent_path());
}

CopyReport run_export(const ExportJob& job, const std::string& tag,
                      const std::string& destination) {
  const Inode top = find_path(job.tree, tag);
  fs::path path = fs::absolute(destination);
  if (!path.has_filename()) path = path.parent_path();
  std::error_code ignored;
  const fs::file_status status = fs::symlink_status(path, ignored);
  if (!fs::exists(status)) return export_to_new_path(job, top, path);
  if (!fs::is_directory(status)) fail_to_clobber(path);
  if (!S_ISDIR(top.mode)) {
    path /= split(tag, '/').back();
    if (fs::exists(fs::symlink_status(path, ignored))) fail_to_clobber(path);
    return export_to_new_path(job, top, path);
  }
  if (!fs::is_empty(path)) fail_to_clobber(path);
  return export_into_folder(job, top, path);
}

}  // namespace

CopyReport export_to_resume(Tree& tree, const std::string& run, const std::string& only,
                            const std::string& destination, const Progress& progress) {
  return run_export({.tree = tree,
                     .progress = progress,
                     .salvages = false,
                     .choice = choose_for_resuming(tree, run, only)},
                    run, destination);
}

CopyReport export_path(Tree& tree, const std::string& tag, const std::string& destination,
                       const Progress& progress) {
  return run_export({.tree = tree, .progress = progress, .salvages = false}, tag, destination);
}

CopyReport salvage_path(Tree& tree, const std::string& tag, const std::string& destination,
                        const Progress& progress) {
  return run_export({.tree = tree, .progress = progress, .salvages = true}, tag, destination);
}

}  // namespace ckptfs::ops

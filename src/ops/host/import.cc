#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/error.h"
#include "base/subpath.h"
#include "base/text.h"
#include "base/timespec.h"
#include "checkpoint/names.h"
#include "ops/draft.h"
#include "ops/host/copy.h"
#include "vfs/paths.h"

namespace ckptfs::ops {
namespace {

// A smaller file is copied sooner than it is worth holding open.
constexpr off_t kSmallestBorrowedFile = kMiB;
constexpr size_t kMostBorrowedFiles = 128;
constexpr size_t kMostHeldFiles = 2048;

struct SourceNode {
  std::string path;
  std::string name;
  struct stat status{};
  std::shared_ptr<File> held;
  std::vector<SourceNode> children;  // in natural order, so that each checkpoint follows its base
};

// Whether a link would no longer reach its target once `top` is elsewhere.
bool leads_out(const std::string& link, const std::string& top) {
  const std::filesystem::path target = std::filesystem::read_symlink(link);
  const auto reached = std::filesystem::path(link).parent_path() / target;
  return target.is_absolute() ||
         *reached.lexically_normal().lexically_relative(top).begin() == "..";
}

// The Hugging Face cache keeps every file of a model behind a link, and people link tags that they
// have moved to a larger disk.
bool is_copied_through(const std::string& link, const std::string& top, bool follows_tags) {
  std::error_code missing;
  const std::string target = std::filesystem::canonical(link, missing);
  if (missing || !leads_out(link, top)) return false;
  if (!std::filesystem::is_directory(target)) return std::filesystem::is_regular_file(target);
  return follows_tags && checkpoint::is_step_name(base_name(link)) && !path_below(top, target) &&
         !path_below(target, top);
}

class SourceScan {
 public:
  SourceScan(const ImportOptions& options, uint64_t& total_bytes)
      : options_(options), total_bytes_(total_bytes) {}

  SourceNode run(const std::string& source) {
    const std::string top =
        std::filesystem::exists(source) ? std::filesystem::canonical(source).string() : source;
    return scan(top, top, "", true);
  }

 private:
  SourceNode scan(const std::string& top, const std::string& path, const std::string& name,
                  bool follows_tags) {
    SourceNode node{.path = path, .name = name};
    if (lstat(path.c_str(), &node.status) != 0) fail_errno("import", path);
    if (S_ISLNK(node.status.st_mode) && !options_.is_exact &&
        is_copied_through(path, top, follows_tags)) {
      // Links to tags are not followed a second time, since they could lead in a circle.
      const std::string target = std::filesystem::canonical(path);
      return scan(target, target, name, false);
    }
    if (S_ISREG(node.status.st_mode)) {
      total_bytes_ += node.status.st_size;
      if (options_.holds_files && held_++ < kMostHeldFiles)
        node.held = Os::real().open(path, Os::Open::read);
    }
    if (!S_ISDIR(node.status.st_mode)) return node;
    std::vector<std::string> names =
        name.empty() && !options_.only.empty() ? options_.only : Os::real().list(path);
    std::ranges::sort(names, natural_less);
    for (const std::string& child : names)
      node.children.push_back(scan(top, join_path(path, child), child, follows_tags));
    return node;
  }

  const ImportOptions& options_;
  uint64_t& total_bytes_;
  size_t held_ = 0;
};

// In a folder of old checkpoints, only the first needs a given base: the rest have closer ones.
const SourceNode& first_checkpoint(const SourceNode& top, Tree& tree, const Inode& base) {
  if (!S_ISDIR(base.mode)) return top;
  const auto in_base = [&](const SourceNode& node) {
    return tree.lookup(base.ino, node.name).has_value();
  };
  if (std::ranges::any_of(top.children, in_base)) return top;
  for (const SourceNode& child : top.children) {
    if (std::ranges::any_of(child.children, in_base)) return child;
  }
  return top;
}

[[noreturn]] void fail_changed(const SourceNode& node) {
  fail(EAGAIN, "{} changed during the import; try again once nothing writes to it", node.path);
}

void require_unchanged(const SourceNode& node, const File& file) {
  struct stat now{};
  if (fstat(file.descriptor(), &now) != 0 || now.st_size != node.status.st_size ||
      time_of(now.st_mtim) != time_of(node.status.st_mtim)) {
    fail_changed(node);
  }
}

class Importer {
 public:
  Importer(Tree& tree, const std::string& source, const ImportOptions& options)
      : tree_(tree), options_(options), top_(SourceScan(options, total_bytes_).run(source)) {
    if (!options.base) return;
    const Inode base = find_path(tree, *options.base);
    base_ = base.ino;
    based_ = &first_checkpoint(top_, tree, base);
  }

  CopyReport run(const std::string& tag) {
    Draft& draft = draft_.emplace(tree_, tag);
    copy(top_, draft.directory(), draft.name());
    pack();
    draft.publish();
    return report_;
  }

 private:
  struct Borrowed {
    const SourceNode* node;
    std::shared_ptr<File> source;
    std::shared_ptr<const FileView> held;
  };

  void copy(const SourceNode& node, Ino directory, const std::string& name) {
    const struct stat& status = node.status;
    const std::pair identity(status.st_dev, status.st_ino);
    if (const auto first = hard_links_.find(identity); first != hard_links_.end()) {
      tree_.link(first->second, directory, name);
      if (S_ISREG(status.st_mode)) total_bytes_ -= status.st_size;
      return;
    }
    const Ino ino = make(node, directory, name);
    if (options_.is_exact) import_attributes(tree_, node.path, ino);
    if (&node == based_) draft_->prefer_base(ino, base_);
    if (!S_ISDIR(status.st_mode) && status.st_nlink > 1) hard_links_.emplace(identity, ino);
    if (S_ISREG(status.st_mode)) copy_bytes(node, ino);
    for (const SourceNode& child : node.children) copy(child, ino, child.name);
    tree_.change(ino, {.atime = time_of(status.st_atim), .mtime = time_of(status.st_mtim)});

    if (staged_bytes_ >= options_.staging_bytes || borrowed_.size() >= kMostBorrowedFiles) pack();
  }

  void pack() {
    const auto require_sources_unchanged = [&] {
      for (const Borrowed& one : borrowed_) require_unchanged(*one.node, *one.source);
    };
    try {
      draft_->pack([this](uint64_t done, uint64_t /*total*/) { show_progress(done); });
    } catch (const Error&) {
      require_sources_unchanged();  // That is the likelier cause.
      throw;
    }
    require_sources_unchanged();
    borrowed_.clear();
    staged_bytes_ = 0;
    packed_bytes_ = report_.bytes;
  }

  Ino make(const SourceNode& node, Ino directory, const std::string& name) {
    // A copy that changes owner must not run as its owner.
    const uint32_t dropped =
        S_ISDIR(node.status.st_mode) || options_.is_exact ? 0 : S_ISUID | S_ISGID;
    Inode made = own_node(node.status.st_mode & ~dropped);
    if (options_.is_exact)
      std::tie(made.uid, made.gid) = std::tie(node.status.st_uid, node.status.st_gid);
    made.device = node.status.st_rdev;
    if (S_ISLNK(made.mode)) {
      made.target = std::filesystem::read_symlink(node.path);
      if (!options_.is_exact) warn_if_leading_out(node, made.target);
    }
    try {
      return tree_.make(directory, name, made).ino;
    } catch (const Error& error) {
      fail(error.code(), "cannot import {}: {}", node.path, error.what());
    }
  }

  void warn_if_leading_out(const SourceNode& link, const std::string& target) {
    if (!leads_out(link.path, top_.path)) return;
    if (!std::filesystem::exists(link.path) && checkpoint::is_state_name(link.name)) {
      fail(ENOENT, "{} is a link to {}, which is missing", link.path, target);
    }
    report_.warnings.push_back(fmt::format(
        "{} is a link to {}: the link was imported, not what it leads to", link.path, target));
  }

  // The packer then reads the source itself. In a mounted store it has other files to pack, which
  // must not wait for a slow network disk.
  bool can_borrow(const SourceNode& node) const {
    if (node.status.st_size < kSmallestBorrowedFile) return false;
    if (!tree_.store().options().background) return true;
    struct stat store{};
    return stat(tree_.store().path().c_str(), &store) == 0 && store.st_dev == node.status.st_dev;
  }

  void copy_bytes(const SourceNode& node, Ino ino) {
    const std::shared_ptr<File> from =
        node.held ? node.held : Os::real().open(node.path, Os::Open::read);
    const auto to = tree_.open(ino, O_WRONLY);
    if (can_borrow(node)) {
      borrowed_.push_back({&node, from, to->borrow(from)});
    } else {
      uint64_t offset = 0;
      while (const size_t count = from->read_some(offset, buffer_.span())) {
        to->write(offset, buffer_.view().first(count));
        offset += count;
        show_progress(0);
      }
      to->flush();
      if (std::cmp_not_equal(offset, node.status.st_size)) fail_changed(node);
      staged_bytes_ += offset;
    }
    require_unchanged(node, *from);
    report_.bytes += node.status.st_size;
    ++report_.files;
  }

  void show_progress(uint64_t newly_packed) const {
    if (!options_.progress) return;
    options_.progress(std::min(packed_bytes_ + newly_packed, report_.bytes), total_bytes_);
  }

  Tree& tree_;
  std::optional<Draft> draft_;
  const ImportOptions& options_;
  uint64_t total_bytes_ = 0;
  const SourceNode top_;
  const SourceNode* based_ = nullptr;
  Ino base_ = 0;
  std::map<std::pair<dev_t, ino_t>, Ino> hard_links_;
  Buffer buffer_{kMiB};
  std::vector<Borrowed> borrowed_;
  uint64_t staged_bytes_ = 0;
  uint64_t packed_bytes_ = 0;
  CopyReport report_;
};

}  // namespace

void import_attributes(Tree& tree, const std::string& source, Ino ino) {
  const auto read = [&](const std::function<ssize_t(char*, size_t)>& call) {
    std::string bytes(std::max<ssize_t>(call(nullptr, 0), 0), '\0');
    const ssize_t size = call(bytes.data(), bytes.size());
    if (size < 0 && errno != ENOTSUP) fail_errno("read the attributes of", source);
    return bytes.substr(0, std::max<ssize_t>(size, 0));
  };
  const std::string names =
      read([&](char* out, size_t size) { return llistxattr(source.c_str(), out, size); });
  for (const std::string_view name : split(names, '\0')) {
    if (!name.starts_with("user.")) continue;
    const auto get = [&](char* out, size_t size) {
      return lgetxattr(source.c_str(), std::string(name).c_str(), out, size);
    };
    tree.set_xattr(ino, name, read(get), 0);
  }
}

CopyReport import_path(Tree& tree, const std::string& source, const std::string& tag,
                       const ImportOptions& options) {
  return Importer(tree, source, options).run(tag);
}

}  // namespace ckptfs::ops

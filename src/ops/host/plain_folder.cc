#include "ops/host/plain_folder.h"

#include <sys/stat.h>

#include "base/error.h"
#include "base/hash.h"
#include "base/subpath.h"
#include "base/text.h"
#include "base/timespec.h"
#include "checkpoint/frameworks/framework.h"
#include "checkpoint/latest.h"
#include "checkpoint/names.h"
#include "store/remote_files.h"

namespace ckptfs::ops {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostPlainFiles = 500'000;

// It is opened for each read, since a tag may have more files than a process may keep open.
class PlainFile final : public FileView {
 public:
  explicit PlainFile(std::string path) : path_(std::move(path)), size_(open()->size()) {}

  uint64_t size() const override { return size_; }
  uint64_t identity() const override { return hash64(path_); }

  Slices read_slices(uint64_t offset, uint64_t size, ReadAhead* /*ahead*/) const override {
    if (offset >= size_) return {};
    Buffer bytes(std::min(size, size_ - offset));
    if (open()->read_some(offset, bytes.span()) != bytes.size()) {
      fail(ENODATA, "{} is being written again", path_);
    }
    return {slice_of(std::move(bytes))};
  }

  std::shared_ptr<const formats::Layout> layout() const override {
    if (auto known = *layout_.lock()) return known;
    auto found = std::make_shared<const formats::Layout>(formats::inspect(*this));
    return *layout_.lock() = std::move(found);
  }

  Flaw flaw() const override { return layout()->truncated ? Flaw::truncated : Flaw::none; }

 private:
  std::unique_ptr<File> open() const { return Os::real().open(path_, Os::Open::read); }

  const std::string path_;
  const uint64_t size_;
  mutable Guarded<std::shared_ptr<const formats::Layout>> layout_;
};

class PlainFiles final : public RemoteFiles {
 public:
  std::shared_ptr<const FileView> open(ByteView reference) override {
    return std::make_shared<PlainFile>(std::string(text_of(reference)));
  }
  bool finds_flaws() const override { return true; }
};

// Gives the tree the names in a folder. What vanishes meanwhile is left out.
class PlainLister {
 public:
  explicit PlainLister(TreeEdit& edit) : edit_(edit) {}

  void add_with_trackers(const std::string& folder) {
    const fs::path path(folder);
    if (!path.has_filename()) return add_members(folder, kRootIno);
    const Ino parent = edit_.make_folders(kRootIno, path.parent_path().string().substr(1));
    add(folder, parent);
    // It may be one tag.
    for (const std::string_view name : checkpoint::kTrackerNames) {
      if (name != path.filename()) add(path.parent_path() / name, parent);
    }
  }

 private:
  void add(const std::string& path, Ino directory) {
    if (++count_ > kMostPlainFiles) {
      fail(EFBIG, "there are over {} files to look at; name the folder of one run",
           kMostPlainFiles);
    }
    const NameAt at{directory, base_name(path)};
    std::error_code no_link;
    const bool is_link = fs::is_symlink(path, no_link);
    struct stat status{};
    const bool exists = stat(path.c_str(), &status) == 0;
    if (!exists && errno != ENOENT && errno != ELOOP && errno != ENOTDIR) fail_errno("read", path);
    if (is_link && (!exists || is_beside(path))) {
      Inode link = own_node(S_IFLNK | 0777);
      link.target = base_name(exists ? fs::canonical(path).string() : path);
      edit_.make(at, link);
      return;
    }
    if (!exists || (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))) return;
    Inode node = own_node(status.st_mode & (S_IFMT | 0777));
    node.mtime = time_of(status.st_mtim);
    if (S_ISREG(node.mode) && status.st_size > 0) {
      node.content = edit_.add_remote_content(status.st_size, Flaw::none, bytes_of(path));
    }
    const Ino ino = edit_.make(at, node);
    const std::pair identity(status.st_dev, status.st_ino);
    const bool is_ignored =
        !above_.empty() && (at.name.starts_with('.') || checkpoint::is_log_folder_name(at.name));
    if (!S_ISDIR(node.mode) || is_ignored || !above_.insert(identity).second) return;
    add_members(path, ino);
    above_.erase(identity);
    edit_.set_mtime(ino, node.mtime);
  }

  void add_members(const std::string& path, Ino ino) {
    std::vector<std::string> names;
    try {
      if (base_name(path) != "lost+found") names = Os::real().list(path);
    } catch (const Error& error) {
      if (error.code() != ENOENT) throw;
    }
    for (const std::string& name : names) {
      if (!is_hidden_name(name)) add(fs::path(path) / name, ino);
    }
  }

  // Such as last.ckpt. Other links are shown as what they lead to.
  static bool is_beside(const fs::path& link) {
    std::error_code gone;
    return fs::equivalent(fs::canonical(link, gone).parent_path(), link.parent_path(), gone);
  }

  TreeEdit& edit_;
  std::set<std::pair<dev_t, ino_t>> above_;  // a link may lead back to one of these
  size_t count_ = 0;
};

}  // namespace

PlainFolder::PlainFolder(const std::string& folder)
    : folder_(folder),
      scratch_(fs::temp_directory_path()),
      tree_(scratch_.path() / "store",
            {.os = &Os::unsynced(),
             .create = true,
             .background = false,
             .make_remote_files = [](Store&) { return std::make_unique<PlainFiles>(); }}) {
  tree_.edit([&](TreeEdit& edit) { PlainLister(edit).add_with_trackers(folder); });
}

std::set<std::string> PlainFolder::tags() {
  std::set<std::string> tags;
  for (const std::string& path : checkpoint::checkpoint_paths(tree_, folder_.substr(1)))
    tags.insert(path_below(folder_, "/" + path).value_or(""));
  return tags;
}

bool PlainFolder::has_end_marker(const std::string& path) {
  const std::string whole = join_path(folder_.substr(1), path);
  const Inode tag = tree_.resolve(whole).value_or(Inode());
  return S_ISDIR(tag.mode) && ask_frameworks(&checkpoint::Framework::has_end_marker,
                                             checkpoint::Folder(tree_, whole, tag.ino));
}

}  // namespace ckptfs::ops

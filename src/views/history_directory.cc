#include <sys/stat.h>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "checkpoint/names.h"
#include "store/remote_files.h"
#include "views/deletion.h"
#include "views/hidden_directories.h"

namespace ckptfs {
namespace {

// One file, link or folder of a deletion. It holds no bytes, so the trash expires as usual.
class DeletedNode final : public VirtualNode {
 public:
  DeletedNode(Tree& tree, std::shared_ptr<const Deletion> deletion, std::string path)
      : tree_(tree),
        deletion_(std::move(deletion)),
        path_(std::move(path)),
        file_(deletion_->files.at(path_)) {}

  bool is_directory() const override { return S_ISDIR(file_.inode.mode); }
  Ino source() const override { return file_.inode.ino; }
  const Inode* original() const override { return &file_.inode; }
  uint64_t version() const override {
    if (is_directory()) return 0;
    const Inode& inode = file_.inode;
    return hash64(fmt::format("{} {} {} {} {} {}", inode.ino, inode.mode, inode.size, inode.mtime,
                              inode.target, text_of(file_.reference)));
  }

  std::vector<Child> list() const override {
    std::vector<Child> children;
    const std::string prefix = path_ + '/';
    for (auto next = deletion_->files.lower_bound(prefix);
         next != deletion_->files.end() && next->first.starts_with(prefix); ++next) {
      if (parent_path(next->first) != path_) continue;
      children.push_back({std::string(base_name(next->first)), next->second.inode.mode & S_IFMT});
    }
    return children;
  }

  std::shared_ptr<const VirtualNode> child(std::string_view name) const override {
    std::string path = join_path(path_, name);
    if (!deletion_->files.contains(path)) return nullptr;
    return std::make_shared<DeletedNode>(tree_, deletion_, std::move(path));
  }

  std::shared_ptr<const FileView> stored_bytes() const override {
    if (file_.inode.ino != 0) return tree_.view(file_.inode.ino);
    if (file_.reference.empty()) return empty_view();
    return tree_.store().remote_files()->open(file_.reference);
  }

 private:
  Tree& tree_;
  const std::shared_ptr<const Deletion> deletion_;
  const std::string path_;
  const DeletedFile& file_;
};

class HistoryFolder final : public VirtualNode {
 public:
  HistoryFolder(Tree& tree, Ino directory) : tree_(tree), directory_(directory) {}

  bool is_directory() const override { return true; }
  Ino source() const override { return directory_; }
  uint64_t version() const override { return directory_; }

  std::vector<Child> list() const override {
    std::vector<Child> children;
    // Their types would take a look at each deletion.
    const std::set<std::string> freed = deleted_names(tree_, join_path(folder(), kHistoryName));
    for (const std::string& name : deleted_names(tree_, folder())) {
      // A loose file's weights are kept under another name, and are listed in its place.
      const std::string kept = checkpoint::weights_name_for(name);
      const auto stored =
          tree_.store().read().resolve(join_path(join_path(folder(), kHistoryName), kept));
      if (kept != name && (stored || freed.contains(kept))) continue;
      if (!freed.contains(name) || child(name)) children.push_back({name, 0});
    }
    return children;
  }

  std::shared_ptr<const VirtualNode> child(std::string_view name) const override {
    std::string path = join_path(folder(), name);
    auto deletion = last_deletion(tree_, path);
    if (!deletion) return nullptr;
    // A tag whose kept weights were removed must not come up again from beneath them.
    const auto freed = last_deletion(tree_, join_path(join_path(folder(), kHistoryName), name));
    if (freed && freed->time >= deletion->time) return nullptr;
    return std::make_shared<DeletedNode>(tree_, std::move(deletion), std::move(path));
  }

  // Asked each time, since the folder may be renamed.
  std::string folder() const {
    const std::optional<std::string> path = tree_.store().read().path_of(directory_);
    if (!path) fail(ENOENT, "the folder has been removed");
    return *path;
  }

 private:
  Tree& tree_;
  const Ino directory_;
};

}  // namespace

std::shared_ptr<const VirtualNode> open_history_directory(Tree& tree, Ino directory) {
  auto history = std::make_shared<HistoryFolder>(tree, directory);
  return has_deleted_names(tree, history->folder()) ? history : nullptr;
}

}  // namespace ckptfs

#include "ops/output.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "vfs/paths.h"

namespace ckptfs::ops {
namespace {

constexpr uint32_t kNewFileMode = 0644;
constexpr uint32_t kNewFolderMode = 0755;

class TreeOutput final : public OutputFile {
 public:
  TreeOutput(Tree& tree, const std::string& path) : draft_(tree, path) {
    const Inode node = own_node(S_IFREG | kNewFileMode);
    handle_ = tree.open(tree.make(draft_.directory(), draft_.name(), node).ino, O_WRONLY);
  }

  void write(uint64_t offset, ByteView bytes) override { handle_->write(offset, bytes); }

  void publish(const Progress& progress) override {
    handle_->flush();
    handle_.reset();
    draft_.publish(progress);
  }

 private:
  Draft draft_;
  std::unique_ptr<Handle> handle_;
};

class HostOutput final : public OutputFile {
 public:
  explicit HostOutput(const std::filesystem::path& path)
      : name_(path.filename()), draft_(path.parent_path()) {
    require_unused_host_path(path);
    file_ = Os::real().open(draft_.path() / name_, Os::Open::create);
    chmod(file_->path().c_str(), kNewFileMode);  // some filesystems have no modes
  }

  // The disk works while the rest is computed, which leaves little for the final sync.
  void write(uint64_t offset, ByteView bytes) override {
    constexpr uint64_t kStep = 8 * kMiB;
    file_->write(offset, bytes);
    // One step behind, because writes from several threads come slightly out of order.
    const uint64_t step = offset / kStep;
    if (step == 0 || (offset + bytes.size()) / kStep == step) return;
    file_->start_writing_back((step - 1) * kStep, kStep);
    // Reusing a few pages costs half as much as taking new ones, and pushes nothing out of memory.
    file_->forget_cached();
  }

  void publish(const Progress& /*progress*/) override {
    file_->sync();
    draft_.publish(name_);
  }

 private:
  std::string name_;
  HostDraft draft_;
  std::unique_ptr<File> file_;
};

// The type bits of what `path` leads to, or 0.
uint32_t file_type_at(Tree& tree, const std::string& path) {
  if (path.starts_with('/')) {
    struct stat status{};
    const bool exists = stat(path.c_str(), &status) == 0 || lstat(path.c_str(), &status) == 0;
    return exists ? status.st_mode & S_IFMT : 0;
  }
  try {
    return find_path(tree, path).mode & S_IFMT;
  } catch (const Error& error) {
    if (error.code() != ENOENT) throw;
    return 0;
  }
}

std::string path_in_folder(const std::string& folder, const std::string& name) {
  return std::filesystem::path(folder) / name;
}

}  // namespace

std::unique_ptr<OutputFile> OutputFile::create(Tree& tree, const std::string& path) {
  if (path.starts_with('/')) return std::make_unique<HostOutput>(path);
  return std::make_unique<TreeOutput>(tree, path);
}

OutputFolder::OutputFolder(Tree& tree, std::string folder)
    : tree_(tree), folder_(std::move(folder)), building_in_(folder_) {
  const uint32_t type = file_type_at(tree, folder_);
  if (S_ISDIR(type)) return;
  if (type != 0) fail(ENOTDIR, "{} already exists, and is not a folder", folder_);
  if (is_on_machine()) {
    building_in_ =
        host_draft_.emplace(host_folder().parent_path()).path() / host_folder().filename();
    Os::real().make_directory(building_in_);
    chmod(building_in_.c_str(), kNewFolderMode);  // some filesystems have no modes
  } else {
    const Draft& draft = draft_.emplace(tree, folder_);
    tree.make(draft.directory(), draft.name(), own_node(S_IFDIR | kNewFolderMode));
    building_in_ = join_path(parent_path(folder_), draft.name());
  }
}

OutputFolder::~OutputFolder() {
  try {
    if (!is_done_) remove_published();
  } catch (const std::exception& error) {
    log_error(fmt::format("cannot remove the unfinished files in {}: {}", folder_, error.what()));
  }
}

std::filesystem::path OutputFolder::host_folder() const {
  const std::filesystem::path path(folder_);
  return path.has_filename() ? path : path.parent_path();
}

void OutputFolder::remove_published() {
  for (auto& [name, file] : files_) file.reset();
  for (size_t i = 0; i < published_; ++i) {
    if (is_on_machine()) {
      Os::real().remove(path_in_folder(building_in_, files_[i].first));
    } else {
      tree_.unlink(find_path(tree_, building_in_).ino, files_[i].first);
    }
  }
}

bool OutputFolder::exists(const std::string& name) const {
  return std::ranges::any_of(files_, [&](const auto& added) { return added.first == name; }) ||
         file_type_at(tree_, path_in_folder(building_in_, name)) != 0;
}

OutputFile& OutputFolder::add(const std::string& name) {
  return *files_.emplace_back(name, OutputFile::create(tree_, path_in_folder(building_in_, name)))
              .second;
}

std::vector<std::string> OutputFolder::publish(const Progress& progress) {
  std::vector<std::string> paths;
  for (auto& [name, file] : files_) {
    file->publish(progress);
    ++published_;
    file.reset();
    paths.push_back(path_in_folder(folder_, name));
  }
  if (draft_) {
    draft_->publish(progress);
  } else if (host_draft_) {
    host_draft_->publish(host_folder().filename());
  }
  is_done_ = true;
  return paths;
}

}  // namespace ckptfs::ops

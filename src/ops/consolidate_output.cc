#include "ops/consolidate_output.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "ops/tree_paths.h"

namespace ckptfs::ops {
namespace {

constexpr uint32_t kNewFolderMode = 0755;

// The type bits of what `path` leads to, or 0.
uint32_t file_type_at(Tree& tree, const std::string& path) {
  if (path.starts_with('/')) {
    struct stat status {};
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

std::string make_hidden_folder_beside(const std::filesystem::path& path) {
  std::error_code ignored;  // mkdtemp reports it
  std::filesystem::create_directories(path.parent_path(), ignored);
  std::string hidden = path.parent_path() / ".ckptfs-new-XXXXXX";
  if (mkdtemp(hidden.data()) == nullptr) fail_errno("write in", path.parent_path().string());
  chmod(hidden.c_str(), kNewFolderMode);  // some filesystems have no modes
  return hidden;
}

std::string path_in_folder(const std::string& folder, const std::string& name) {
  return std::filesystem::path(folder) / name;
}

}  // namespace

NewFileSet::NewFileSet(Tree& tree, std::string folder)
    : tree_(tree), folder_(std::move(folder)), building_in_(folder_) {
  const uint32_t type = file_type_at(tree, folder_);
  if (S_ISDIR(type)) return;
  if (type != 0) fail(ENOTDIR, "{} already exists, and is not a folder", folder_);
  if (is_on_machine()) {
    building_in_ = make_hidden_folder_beside(folder_);
  } else {
    const Draft& draft = draft_.emplace(tree, folder_);
    tree.make(draft.directory(), draft.name(), own_node(S_IFDIR | kNewFolderMode));
    building_in_ = join_path(parent_path(folder_), draft.name());
  }
}

NewFileSet::~NewFileSet() {
  try {
    if (!is_done_) remove_published();
  } catch (const std::exception& error) {
    log_error(fmt::format("cannot remove the unfinished files in {}: {}", folder_, error.what()));
  }
}

void NewFileSet::remove_published() {
  for (auto& [name, file] : files_) file.reset();
  for (size_t i = 0; i < published_; ++i) {
    if (is_on_machine()) {
      Os::real().remove(path_in_folder(building_in_, files_[i].first));
    } else {
      tree_.unlink(find_path(tree_, building_in_).ino, files_[i].first);
    }
  }
  if (is_on_machine() && building_in_ != folder_) std::filesystem::remove(building_in_);
}

bool NewFileSet::exists(const std::string& name) const {
  return std::ranges::any_of(files_, [&](const auto& added) { return added.first == name; }) ||
         file_type_at(tree_, path_in_folder(building_in_, name)) != 0;
}

NewFile& NewFileSet::add(const std::string& name) {
  return *files_.emplace_back(name, NewFile::create(tree_, path_in_folder(building_in_, name)))
              .second;
}

std::vector<std::string> NewFileSet::publish(const Progress& progress) {
  std::vector<std::string> paths;
  for (auto& [name, file] : files_) {
    file->publish(progress);
    ++published_;
    file.reset();
    paths.push_back(path_in_folder(folder_, name));
  }
  if (draft_) {
    draft_->publish(progress);
  } else if (building_in_ != folder_) {
    Os::real().rename(building_in_, folder_);
    building_in_ = folder_;
    Os::real().sync_directory(std::filesystem::path(folder_).parent_path());
  }
  is_done_ = true;
  return paths;
}

}  // namespace ckptfs::ops

#include "ops/tensors/joined_tag.h"

#include <sys/stat.h>

#include "base/error.h"
#include "base/text.h"
#include "ops/tree_paths.h"
#include "vfs/joined/safetensors_view.h"
#include "vfs/joined/sources.h"

namespace ckptfs::ops {

joined::Checkpoint join_tag(Tree& tree, const std::string& path) {
  const Inode inode = find_path(tree, path);
  const std::string shown = path.empty() ? "the top folder" : path;
  if (Tree::is_virtual(inode.ino)) fail(EINVAL, "{} is a virtual file; name its tag", shown);
  joined::Checkpoint checkpoint;
  try {
    if (S_ISDIR(inode.mode)) {
      checkpoint = joined::join_folder({tree, inode.ino});
    } else {
      const joined::Folder parent(tree, find_path(tree, parent_path(path)).ino);
      checkpoint = joined::join_file(parent, std::string(base_name(path)));
    }
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", shown, error.what());
  }
  for (const joined::Part part : joined::kParts) {
    std::string& problem = checkpoint.set(part).problem;
    if (!problem.empty()) problem = fmt::format("{}: {}", shown, problem);
  }
  return checkpoint;
}

Tag open_joined_tag(Tree& tree, const std::string& path,
                    const std::function<void(const std::string&)>& warn) {
  joined::Checkpoint checkpoint = join_tag(tree, path);
  if (!checkpoint.model.problem.empty()) throw Error(EINVAL, checkpoint.model.problem);
  Tag tag{.path = path, .inode = find_path(tree, path)};
  tag.inode.mode = S_IFDIR;  // even one file has a folder of views
  for (const joined::Part part : joined::kParts) {
    joined::TensorSet& set = checkpoint.set(part);
    if (!set.problem.empty()) {
      warn(fmt::format("{} is left out: {}", view_name_of(part), set.problem));
    }
    if (set.tensors.empty()) continue;
    const auto view = joined::open_safetensors_view(tree, std::move(set.tensors));
    tag.files.push_back(
        {view_name_of(part), {.mode = S_IFREG, .size = view->size()}, view, view->layout()});
  }
  return tag;
}

}  // namespace ckptfs::ops

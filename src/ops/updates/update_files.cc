#include "ops/updates/update_files.h"

#include <sys/stat.h>

#include "base/error.h"
#include "base/os.h"
#include "formats/findings.h"
#include "vfs/paths.h"

namespace ckptfs::ops {
namespace {

uint32_t mode_of_update(Tree& tree, const std::string& path) {
  if (!path.starts_with('/')) return find_path(tree, path).mode;
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) fail_errno("read", path);
  return status.st_mode;
}

}  // namespace

std::optional<std::vector<std::string>> list_update_folder(Tree& tree, const std::string& path) {
  if (!S_ISDIR(mode_of_update(tree, path))) return std::nullopt;
  if (path.starts_with('/')) return Os::real().list(path);
  std::vector<std::string> names;
  for (const DirectoryEntry& entry : tree.list(find_path(tree, path).ino)) {
    names.push_back(entry.name);
  }
  return names;
}

UpdateFile open_update_file(Tree& tree, const std::string& path) {
  if (!S_ISREG(mode_of_update(tree, path))) fail(EINVAL, "{} is not a regular file", path);
  if (path.starts_with('/')) return {path, Os::real().open(path, Os::Open::read)};
  return {path, tree.view(find_path(tree, path).ino)};
}

std::vector<UpdateTensor> tensors_in(const UpdateFile& file) {
  formats::Layout layout = formats::inspect(*file.bytes);
  if (layout.format.empty()) fail(EINVAL, "{} is in no format that ckptfs reads", file.path);
  if (!layout.problem.empty()) fail(EINVAL, "cannot read {}: {}", file.path, layout.problem);
  std::vector<UpdateTensor> tensors;
  for (formats::Tensor& tensor : layout.tensors) {
    if (tensor.dtype == DType::bytes) {
      fail(ENOTSUP, "{} in {} has the type {}, which ckptfs cannot compute with",
           formats::quoted_name(tensor.name), file.path, formats::quoted_name(tensor.foreign_type));
    }
    tensors.push_back({file.bytes, std::move(tensor)});
  }
  return tensors;
}

}  // namespace ckptfs::ops

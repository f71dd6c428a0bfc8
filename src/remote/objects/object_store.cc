#include "remote/objects/object_store.h"

#include <filesystem>

#include "base/error.h"
#include "remote/objects/folder_objects.h"

namespace ckptfs::remote {

Address address_of(std::string_view text) {
  if (text.empty()) fail(EINVAL, "the remote is empty; is a shell variable unset?");
  if (text.find("://") != std::string_view::npos) {
    fail(EINVAL, "{} names no remote; give s3://bucket/prefix or a folder", text);
  }
  std::string path = std::filesystem::weakly_canonical(std::filesystem::absolute(text));
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  return {.url = path};
}

std::unique_ptr<ObjectStore> open_object_store(const Address& address) {
  return open_folder_objects(address.url);
}

}  // namespace ckptfs::remote

#include "remote/objects/object_store.h"

#include <filesystem>

#include "base/error.h"
#include "base/text.h"
#include "remote/objects/folder_objects.h"
#include "remote/s3/s3_objects.h"

namespace ckptfs::remote {

Address address_of(std::string_view text) {
  if (text.empty()) fail(EINVAL, "the remote is empty; is a shell variable unset?");
  if (text.starts_with(s3::kScheme)) {
    return {s3::Location::parse(text).url(), s3::variables_from_environment()};
  }
  // A URL that has been treated as a path has lost a slash, and must not become a local folder.
  if (text.find("://") != std::string_view::npos || lower_case(text).starts_with("s3:")) {
    fail(EINVAL,
         "a remote is s3://bucket/prefix or a folder, and this starts with \"{}:\". For another "
         "provider's S3, put its URL in AWS_ENDPOINT_URL",
         text.substr(0, text.find(':')));
  }
  // As scp and rsync read it. It is not quoted, since it may hold a password.
  if (text.substr(0, text.find('/')).find(':') != std::string_view::npos) {
    fail(
        EINVAL,
        "a remote cannot be host:path, since ckptfs does not use SSH. Mount that folder here, with "
        "NFS or sshfs, and give its path. For a local folder with ':' in its name, start with ./");
  }
  std::string path = std::filesystem::weakly_canonical(std::filesystem::absolute(text));
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  return {.url = path};
}

std::unique_ptr<ObjectStore> open_object_store(const Address& address) {
  if (address.url.starts_with(s3::kScheme)) return s3::open_objects(address);
  return open_folder_objects(address.url);
}

}  // namespace ckptfs::remote

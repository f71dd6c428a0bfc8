#include "ops/host/host_draft.h"

#include <fcntl.h>

#include <cstdio>
#include <cstdlib>

#include "base/error.h"
#include "base/os.h"

namespace ckptfs::ops {

HostDraft::HostDraft(std::filesystem::path folder) : folder_(std::move(folder)) {
  std::error_code ignored;  // mkdtemp reports it
  std::filesystem::create_directories(folder_, ignored);
  std::string hidden = folder_ / ".ckptfs-new-XXXXXX";
  if (mkdtemp(hidden.data()) == nullptr) fail_errno("write in", folder_.string());
  path_ = hidden;
}

HostDraft::~HostDraft() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void HostDraft::publish(const std::string& name) const {
  const std::string from = path_ / name;
  const std::string to = folder_ / name;
  if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) != 0) {
    require_unused_host_path(to);  // or else NFS, which knows no flags
    Os::real().rename(from, to);
  }
  Os::real().sync_directory(folder_);
}

void require_unused_host_path(const std::filesystem::path& path) {
  std::error_code ignored;
  if (std::filesystem::exists(std::filesystem::symlink_status(path, ignored))) {
    fail(EEXIST, "{} already exists; remove it or choose another name", path.string());
  }
}

}  // namespace ckptfs::ops

#pragma once

#include "remote/objects/object_store.h"

namespace ckptfs::remote {

// Objects as files, for NFS, Lustre or another disk. It needs an atomic rename, and no locks.
std::unique_ptr<ObjectStore> open_folder_objects(const std::string& path);

}  // namespace ckptfs::remote

#pragma once

#include "cli/command.h"
#include "daemon/background.h"

namespace ckptfs::cli {

std::vector<Parameter> mount_parameters();

// Mounts as the arguments for those say. Unless they say --foreground, it forks `background`
// and returns twice: in the parent once the mount is serving, and in the child once it has ended.
Exit mount_store(const Arguments& arguments, daemon::Background& background, Output& output);

}  // namespace ckptfs::cli

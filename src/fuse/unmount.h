#pragma once

#include <string>

namespace ckptfs {

enum class WhenBusy { refuse, detach };

// Unmounts as root, or else through fusermount3. Errors say what to do.
void unmount(const std::string& mount_point, WhenBusy when_busy);

}  // namespace ckptfs

#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/os.h"

namespace ckptfs::ops {

// Hears from the kernel of the names that this machine makes in some folders, even of those that go
// again before anyone has listed them. It stays silent where the kernel has no watches to spare.
// For one thread.
class NameNotices {
 public:
  NameNotices();

  void watch(const std::string& folder);
  // The paths that have been made since the last call, and not renamed since.
  std::vector<std::string> take();

 private:
  Descriptor events_;
  std::map<int, std::string> folders_;
};

}  // namespace ckptfs::ops

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ckptfs {

// A ckptfs mount that this process can see. Paths here are absolute and free of links.
struct MountEntry {
  std::string mount_point;
  std::string store;
  std::string root;    // the folder of the tree that shows there: "" except for a bind mount
  std::string device;  // MAJOR:MINOR
  bool read_only = false;
};

// These read the kernel's table and touch no mount.
std::optional<MountEntry> mount_holding(std::string_view path);
std::vector<MountEntry> mounts_of(std::string_view store);

// Whether the process that served the mount has died.
bool is_stale(const MountEntry& mount);

}  // namespace ckptfs

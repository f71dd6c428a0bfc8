#pragma once

// mount(8) runs this program as `mount.ckptfs STORE DIR [-sfnv] [-o OPTIONS] [-t TYPE]`.

#include <optional>
#include <string>
#include <vector>

#include "cli/command.h"

namespace ckptfs::cli {

inline constexpr std::string_view kMountHelperName = "mount.ckptfs";

struct HelperRequest {
  std::vector<std::string> words;   // the same request as a ckptfs command
  std::optional<std::string> user;  // who is to serve the mount
  bool is_fake = false;             // only check the options
};

// Throws EINVAL for what it cannot honour.
HelperRequest read_helper_request(const std::vector<std::string>& words);
// For good. It sets HOME too, where a remote's credentials are.
void become_user(const std::string& name);
// mount(8) has numbers of its own.
int helper_status(Exit status);

}  // namespace ckptfs::cli

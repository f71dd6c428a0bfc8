#pragma once

#include <string>
#include <string_view>

namespace ckptfs {

// Thread-safe. Lines go to standard error until log_to_file() is called. Control characters in a
// message are escaped, since messages quote names from checkpoints.
void log_info(std::string_view message);
void log_error(std::string_view message);

// Sends later lines to a size-limited file.
void log_to_file(const std::string& path, bool also_to_stderr);

}  // namespace ckptfs

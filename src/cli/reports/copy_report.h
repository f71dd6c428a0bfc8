#pragma once

#include "cli/command.h"
#include "ops/host/copy.h"

namespace ckptfs::cli {

// Prints "VERB 3 files (1.2 GiB) to DESTINATION", or the same as JSON.
void print_copy_report(const ops::CopyReport& report, std::string_view verb,
                       const std::string& destination, const Arguments& arguments, Output& output);

}  // namespace ckptfs::cli

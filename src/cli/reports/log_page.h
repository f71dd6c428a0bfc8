#pragma once

#include "ops/reports/run_log.h"

// The page of `log --html`. It has no script and loads nothing.
namespace ckptfs::cli {

// `folder` is the tree's folder that the log is of.
std::string render_log_page(const ops::RunLog& log, const std::string& folder);

// Throws EEXIST unless `path` is missing, empty, or such a page. A slip must not cost another file.
void require_room_for_log_page(const std::string& path);
void write_log_page(const std::string& path, std::string_view page);

}  // namespace ckptfs::cli

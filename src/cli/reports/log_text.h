#pragma once

#include "ops/reports/run_log.h"

// The wording that `log` uses both in a terminal and on its page.
namespace ckptfs::cli {

// A tag's path from `folder`, or from the store's root with a '/' before it if it lies elsewhere.
std::string tag_label(std::string_view folder, std::string_view path);
// "~12.5%" for an estimate.
std::string changed_share_text(const ops::ChangeEstimate& change);
// How the tag was made and what is wrong with it; mostly "".
std::string tag_remarks(const ops::RunLog& log, size_t tag, std::string_view folder);
// "10 tags, 1.0 GiB in all, added 120.0 MiB to the store."
std::string log_totals(const ops::RunLog& log);

}  // namespace ckptfs::cli

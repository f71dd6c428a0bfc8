#pragma once

#include "cli/output.h"
#include "ops/reports/diff.h"

namespace ckptfs::cli {

// The members of `diff --json`.
std::vector<Json::Member> diff_as_json(const ops::TagDiff& diff);
// Draws bars unless `terminal_columns` is 0.
void print_diff(const ops::TagDiff& diff, unsigned terminal_columns, Output& output);

}  // namespace ckptfs::cli

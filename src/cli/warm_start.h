#pragma once

#include "cli/command.h"
#include "ops/transfer/comparison.h"

// What `check` and `transfer` share.
namespace ckptfs::cli {

// SOURCE and TARGET, then `own`, then the shared options.
std::vector<Parameter> warm_start_parameters(const std::vector<Parameter>& own);

// Throws EINVAL for a value that makes no sense.
ops::ComparisonOptions parse_comparison_options(const Arguments& arguments);

std::string_view verdict_text(ops::Verdict verdict);
Json comparison_json(const ops::Comparison& comparison);
// The tables, and the tensors that are not simply copied.
void print_comparison(const ops::Comparison& comparison, Output& output);
// "7 tensors copied, 2 moved by row"
std::string comparison_summary(const ops::Comparison& comparison);
// Says why it is incompatible, if it is, and which rows do not fit.
void note_obstacles(const ops::Comparison& comparison, Output& output);

}  // namespace ckptfs::cli

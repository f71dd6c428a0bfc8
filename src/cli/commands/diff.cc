#include "ops/reports/diff.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/quantities.h"
#include "cli/reports/json.h"
#include "cli/reports/report_text.h"
#include "cli/tensor_options.h"
#include "ops/updates/patch.h"
#include "store/store.h"

namespace ckptfs::cli {
namespace {

using ops::DiffStatus;
using ops::TensorDiff;

Json tensor_diff_as_json(const TensorDiff& diff) {
  return Json::object({{"file", diff.file},
                       {"name", diff.tensor().name},
                       {"status", name_of(diff.status)},
                       {"elements", diff.tensor().elements()},
                       {"changed", json_or_null(diff.changed)},
                       {"max_abs", json_or_null(diff.max_abs)},
                       {"l2", json_or_null(diff.l2)},
                       {"cosine", json_or_null(diff.cosine)},
                       {"cosine_elements", diff.cosine_elements},
                       {"new_nan", diff.new_nan},
                       {"new_inf", diff.new_inf},
                       {"before", form_json(diff.before)},
                       {"after", form_json(diff.after)}});
}

std::string diff_bar(double share, size_t cells) {
  constexpr std::array kEighths{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"};
  const auto eighths = static_cast<size_t>(std::ceil(share * static_cast<double>(cells) * 8));
  std::string bar;
  for (size_t i = 0; i < eighths / 8; ++i) bar += "█";
  return bar + kEighths.at(eighths % 8);
}

// Step counters and random states move by far more than weights do, and would flatten every bar.
double l2_of_full_bar(const ops::TagDiff& diff) {
  double largest = 0;
  for (const TensorDiff& one : diff.tensors) {
    if (is_float(one.tensor().dtype) && one.tensor().elements() > 1) {
      largest = std::max(largest, one.l2.value_or(0));
    }
  }
  return largest;
}

bool has_partial_cosine(const TensorDiff& diff) {
  return diff.cosine && diff.cosine_elements < diff.tensor().elements();
}

std::string tensor_diff_label(const TensorDiff& diff, bool names_file) {
  std::string label = (names_file ? diff.file + ": " : "") + diff.tensor().name;
  if (!diff.before || !diff.after) {
    label += fmt::format("  ({})", form_text(diff.tensor()));
  } else if (diff.status != DiffStatus::changed) {
    label += fmt::format("  ({} -> {})", form_text(diff.before), form_text(diff.after));
  }
  if (diff.blew_up()) label += "  NEW: " + non_finite_text(diff.new_nan, diff.new_inf);
  return label;
}

void print_tensor_diffs(const ops::TagDiff& diff, unsigned terminal_columns, Output& output) {
  const size_t bar_cells = terminal_columns == 0 ? 0 : std::clamp(terminal_columns / 10, 6U, 20U);
  const double full_bar = l2_of_full_bar(diff);
  const bool names_files = std::ranges::any_of(
      diff.tensors, [&](const TensorDiff& one) { return one.file != diff.tensors[0].file; });
  const auto figure = [](const std::optional<double>& value) {
    return value ? fmt::format("{:.3g}", *value) : "";
  };
  TextTable table("<>>>><<<",
                  {"STATUS", "VALUES", "SHARE", "MAX ABS", "L2", "COSINE", "", "TENSOR"});
  for (const TensorDiff& one : diff.tensors) {
    if (one.status == DiffStatus::unchanged) continue;
    const auto elements = static_cast<double>(std::max<uint64_t>(1, one.tensor().elements()));
    const double l2 = one.l2.value_or(0);
    table.add(
        {std::string(name_of(one.status)), one.changed ? std::to_string(*one.changed) : "",
         one.changed ? percent_text(static_cast<double>(*one.changed) / elements) : "",
         figure(one.max_abs), figure(one.l2),
         one.cosine ? fmt::format("{:.8f}{}", *one.cosine, has_partial_cosine(one) ? "*" : "") : "",
         l2 > 0 ? diff_bar(l2 < full_bar ? l2 / full_bar : 1, bar_cells) : "",
         tensor_diff_label(one, names_files)});
  }
  table.print(output);
  if (std::ranges::any_of(diff.tensors, has_partial_cosine)) {
    output.line("* Of the blocks that hold a change. --whole-cosine reads the others too.");
  }
  output.line("");
}

std::string diff_totals(const ops::TagDiff& diff) {
  if (diff.tensors.empty()) return "There are no tensors to compare.";
  std::map<DiffStatus, uint64_t> by_status;
  uint64_t compared = 0;
  uint64_t changed = 0;
  for (const TensorDiff& one : diff.tensors) {
    ++by_status[one.status];
    compared += one.changed ? one.tensor().elements() : 0;
    changed += one.changed.value_or(0);
  }
  std::string text = counted(diff.tensors.size(), "tensor");
  std::string_view separator = ": ";
  for (const auto& [status, count] : by_status) {
    text += fmt::format("{}{} {}", std::exchange(separator, ", "), count, name_of(status));
  }
  if (changed == 0) return text + ".";
  return fmt::format("{}. {} of {} changed ({}).", text, changed, counted(compared, "value"),
                     percent_text(static_cast<double>(changed) / static_cast<double>(compared)));
}

Json diff_as_json(const ops::TagDiff& diff) {
  const Json files = json_list(diff.files, [](const ops::FileDiff& one) {
    return Json::object({{"file", one.file}, {"status", name_of(one.status)}});
  });
  return Json::object(
      {{"tensors", json_list(diff.tensors, tensor_diff_as_json)}, {"files", files}});
}

// Draws bars unless `terminal_columns` is 0.
void print_diff(const ops::TagDiff& diff, unsigned terminal_columns, Output& output) {
  std::set<std::string_view> files_in_table;
  for (const TensorDiff& one : diff.tensors) {
    if (one.status != DiffStatus::unchanged) files_in_table.insert(one.file);
  }
  if (!files_in_table.empty()) print_tensor_diffs(diff, terminal_columns, output);
  for (const ops::FileDiff& one : diff.files) {
    if (one.status == DiffStatus::unchanged) continue;
    if (one.status == DiffStatus::changed && files_in_table.contains(one.file)) continue;
    output.line(fmt::format("File {}: {}", name_of(one.status), one.file));
  }
  output.line(diff_totals(diff));
  if (const auto count = std::ranges::count_if(diff.tensors, &TensorDiff::blew_up)) {
    output.line(fmt::format("New NaN or Inf in {}.", counted(count, "tensor")));
  }
}

void check_diff_usage(const Arguments& arguments) {
  if (arguments.has(kJoinedFlag.name) && arguments.has("--patch")) {
    fail(EINVAL, "a patch is made from the stored files, so --patch cannot go with --joined");
  }
}

Exit run_diff(Tree& tree, const Arguments& arguments, Output& output) {
  const checkpoint::Tag before = open_named_tag(tree, arguments, "A", output);
  const checkpoint::Tag after = open_named_tag(tree, arguments, "B", output);
  note_unread_tensors(before, arguments, output);
  note_unread_tensors(after, arguments, output);
  const ops::DiffOptions options{.filter = name_filter_from(arguments),
                                 .whole_cosine = arguments.has("--whole-cosine"),
                                 .compares_files = !arguments.has(kJoinedFlag.name)};
  const ops::TagDiff diff = ops::diff_tags(before, after, options, tree.store().workers(),
                                           output.progress_as("Comparing"));
  const auto patch = arguments.find("--patch");
  const uint64_t patch_bytes = patch ? ops::write_patch(tree, before, after, options.filter, *patch,
                                                        output.progress_as("Writing the patch"))
                                     : 0;
  if (arguments.has("--json")) {
    Json report = diff_as_json(diff);
    if (patch) report["patch"] = Json::object({{"path", *patch}, {"bytes", patch_bytes}});
    output.line(json_text(report));
    return Exit::done;
  }
  print_diff(diff, arguments.terminal_columns, output);
  if (patch) {
    output.line(fmt::format("Wrote {} ({})", arguments.shown(*patch), format_size(patch_bytes)));
  }
  return Exit::done;
}

}  // namespace

Command diff_command() {
  return {
      .name = "diff",
      .summary = "Compare the tensors of two tags",
      .details =
          "Lists what was added, removed, reshaped, retyped or changed: new NaN and Inf first,\n"
          "then by the L2 norm of the change. Blocks that both tags share are not decoded, so\n"
          "the cosine covers only the blocks that hold a change.",
      .examples = {"ckptfs diff ckpt/step-100 ckpt/step-200",
                   "ckptfs diff ckpt/base ckpt/tuned --include '*.attn.*' --json"},
      .parameters = {{"A", Kind::tree_path, "The earlier tag, or one file"},
                     {"B", Kind::tree_path, "The later one"},
                     kIncludeOption,
                     kExcludeOption,
                     kJoinedFlag,
                     {"--whole-cosine", Kind::flag, "Take each cosine over the whole tensor"},
                     {"--patch", Kind::output_anywhere,
                      "Write an exact update from A to B, for `ckptfs apply`", "FILE"},
                     kJsonFlag},
      .check_usage = check_diff_usage,
      .run_on_tree = run_diff,
      .only_reads = true};
}

}  // namespace ckptfs::cli

#include "ops/reports/diff.h"

#include <fmt/core.h>

#include "base/text.h"
#include "cli/joined_option.h"
#include "cli/reports/diff_report.h"
#include "cli/reports/report_text.h"
#include "cli/tensor_options.h"
#include "ops/updates/patch.h"
#include "store/store.h"

namespace ckptfs::cli {
namespace {

Exit run_diff(Tree& tree, const Arguments& arguments, Output& output) {
  const bool is_joined = arguments.has(kJoinedFlag.name);
  if (is_joined && arguments.has("--patch")) {
    output.note("a patch is made from the stored files, so --patch cannot go with --joined");
    return Exit::usage;
  }
  const ops::Tag before = open_named_tag(tree, arguments, "A", output);
  const ops::Tag after = open_named_tag(tree, arguments, "B", output);
  note_unread_tensors(before, arguments, output);
  note_unread_tensors(after, arguments, output);
  const ops::DiffOptions options{.filter = name_filter_from(arguments),
                                 .whole_cosine = arguments.has("--whole-cosine"),
                                 .compares_files = !is_joined};
  const ops::TagDiff diff =
      ops::diff_tags(before, after, options, tree.store().workers, output.progress_as("Comparing"));
  const auto patch = arguments.find("--patch");
  const uint64_t patch_bytes = patch ? ops::write_patch(tree, before, after, options.filter, *patch,
                                                        output.progress_as("Writing the patch"))
                                     : 0;
  if (arguments.has("--json")) {
    std::vector<Json::Member> report = diff_as_json(diff);
    if (patch)
      report.emplace_back("patch", Json::object({{"path", *patch}, {"bytes", patch_bytes}}));
    output.json(Json::object(report));
    return Exit::done;
  }
  print_diff(diff, arguments.terminal_columns, output);
  if (patch) {
    output.line(fmt::format("Wrote {} ({})",
                            patch->starts_with('/') ? *patch : arguments.shown(*patch),
                            format_size(patch_bytes)));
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
      .run_on_tree = run_diff};
}

}  // namespace ckptfs::cli

#include "ops/derive/merge.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "cli/quantities.h"
#include "cli/reports/json.h"
#include "cli/tensor_options.h"

namespace ckptfs::cli {
namespace {

ops::MergeStrategy parse_merge_strategy(std::string_view name) {
  // In the order of the enumeration.
  constexpr std::array<std::string_view, 5> kNames{"ours", "theirs", "base", "average", "add"};
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) {
    fail(EINVAL, "'{}' is not a strategy; choose ours, theirs, base, average or add", name);
  }
  return static_cast<ops::MergeStrategy>(found - kNames.begin());
}

std::vector<ops::MergeRule> parse_merge_rules(const std::vector<std::string>& texts) {
  std::vector<ops::MergeRule> rules;
  for (const std::string& text : texts) {
    const size_t equals = text.rfind('=');
    const bool has_glob = equals != std::string::npos;
    rules.push_back({has_glob ? text.substr(0, equals) : "*",
                     parse_merge_strategy(has_glob ? text.substr(equals + 1) : text)});
  }
  if (std::ranges::count(rules, "*", &ops::MergeRule::glob) > 1) {
    fail(EINVAL, "only one --strategy can be for all tensors; write the others as GLOB=STRATEGY");
  }
  return rules;
}

std::vector<double> parse_merge_weights(const std::string& text, size_t inputs) {
  std::vector<double> weights;
  double sum = 0;
  double size = 0;
  for (const std::string_view part : split(text, ',')) {
    sum += weights.emplace_back(parse_real(part));
    size += std::abs(weights.back());
  }
  if (weights.size() != inputs) {
    fail(EINVAL, "--weights has {} for {}", counted(weights.size(), "number"),
         counted(inputs, "tag"));
  }
  // 0.1 + 0.2 - 0.3 is not quite 0.
  if (!std::isfinite(size) || std::abs(sum) <= 1e-12 * size) {
    fail(EINVAL, "--weights are divided by their sum, which must be finite and not 0");
  }
  return weights;
}

ops::MergeOptions parse_merge_options(const Arguments& arguments) {
  ops::MergeOptions options{.inputs = arguments.all("TAG"),
                            .into = arguments.value("--into"),
                            .base = arguments.find("--base"),
                            .rules = parse_merge_rules(arguments.all("--strategy")),
                            .filter = name_filter_from(arguments)};
  const size_t count = options.inputs.size();
  const auto weights = arguments.find("--weights");
  const auto decay = arguments.find("--ema");
  if (count < 2) fail(EINVAL, "name at least two tags to merge");
  if ((weights && decay) || (options.base && (weights || decay))) {
    fail(EINVAL, "give only one of --weights, --ema and --base");
  }
  if (!options.base && !options.rules.empty()) fail(EINVAL, "--strategy needs --base");
  if (options.base) {
    if (count != 2) fail(EINVAL, "--base takes exactly two tags, ours and theirs");
    options.note = "three-way";
    for (const std::string& rule : arguments.all("--strategy")) options.note += ", " + rule;
  } else if (weights) {
    options.weights = parse_merge_weights(*weights, count);
    options.note = "weights " + *weights;
  } else if (decay) {
    options.weights = ops::moving_average_weights(count, parse_fraction(*decay));
    options.note = "ema " + *decay;
  } else {
    options.weights.assign(count, 1);
    options.note = "mean";
  }
  return options;
}

void print_merge_report(const ops::MergeReport& report, const Arguments& arguments,
                        Output& output) {
  const std::string& into = arguments.value("--into");
  if (arguments.has("--json")) {
    const Json conflicts = json_list(report.conflicts, [](const ops::MergeConflict& conflict) {
      return Json::object({{"file", conflict.file}, {"name", conflict.name}});
    });
    output.line(json_text(Json::object({{"tag", conflicts.empty() ? Json(into) : Json()},
                                        {"combined", report.combined},
                                        {"taken", report.taken},
                                        {"kept", report.kept},
                                        {"conflicts", conflicts}})));
  } else if (report.conflicts.empty()) {
    output.line(fmt::format("Made {}: {} combined, {} taken from another tag, {} kept",
                            arguments.shown(into), counted(report.combined, "tensor"), report.taken,
                            report.kept));
  } else {
    for (const ops::MergeConflict& conflict : report.conflicts) {
      output.line(fmt::format("conflict: {} in {}", conflict.name, conflict.file));
    }
  }
}

Exit run_merge(Tree& tree, const Arguments& arguments, Output& output) {
  ops::MergeOptions options = parse_merge_options(arguments);
  options.progress = output.progress_by_stage();
  const ops::MergeReport report = ops::merge_tags(tree, options);
  output.notes(report.remarks);
  print_merge_report(report, arguments, output);
  if (report.conflicts.empty()) return Exit::done;
  output.note(
      fmt::format("both sides changed {}, so nothing was written; choose with --strategy "
                  "ours|theirs|base|average|add, or --strategy GLOB=STRATEGY",
                  counted(report.conflicts.size(), "tensor")));
  return Exit::failed;
}

}  // namespace

Command merge_command() {
  return {
      .name = "merge",
      .summary = "Make a tag from the mean of several, or from two branches and their base",
      .details =
          "Float tensors are summed in double and rounded once. The files and their format,\n"
          "integer tensors, tensors that are not chosen and all else come from the first TAG.\n\n"
          "With --base, a tensor that one side changed is taken from that side. One that both\n"
          "changed follows --strategy: ours (the first TAG), theirs, base, average, or add\n"
          "(ours + theirs - base). Without one, conflicts are listed and nothing is written.",
      .examples = {"ckptfs merge ckpt/step-800 ckpt/step-900 ckpt/step-1000 --into ckpt/soup",
                   "ckptfs merge ckpt/a ckpt/b --weights 3,1 --into ckpt/mostly-a",
                   "ckptfs merge ckpt/a ckpt/b --base ckpt/start --strategy add "
                   "--strategy 'head.*=ours' --into ckpt/both"},
      .parameters =
          {{.name = "TAG", .kind = Kind::tree_path, .help = "Two or more tags", .repeats = true},
           kIntoOption,
           {"--weights", Kind::text, "One for each tag; they are divided by their sum", "W,W..."},
           {"--ema", Kind::text, "Moving average over the tags, given oldest first", "DECAY"},
           {"--base", Kind::tree_path, "The tag that two branches started from", "TAG"},
           repeated_option("--strategy", "For conflicts; the first GLOB that matches counts",
                           "[GLOB=]STRATEGY"),
           kIncludeOption,
           kExcludeOption,
           kJsonFlag},
      .check_usage = parse_merge_options,
      .run_on_tree = run_merge};
}

}  // namespace ckptfs::cli

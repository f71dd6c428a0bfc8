#include "base/error.h"
#include "base/text.h"
#include "cli/command.h"
#include "ops/checkpoints.h"

namespace ckptfs::cli {
namespace {

std::string why_passed_over(const ops::Checkpoint& checkpoint) {
  if (!checkpoint.why_incomplete.empty()) return checkpoint.why_incomplete;
  return checkpoint.lacks_trainer_state ? "Trainer cannot resume without trainer_state.json" : "";
}

struct LatestChoice {
  std::optional<std::string> path;
  std::vector<std::pair<std::string, std::string>> passed_over;  // paths, with the reasons
};

// What a command made is not where training stopped, so it is chosen only for want of a save.
LatestChoice choose_latest(Tree& tree, const std::string& folder, ops::Newest order) {
  LatestChoice choice;
  std::optional<size_t> first_made;
  ops::visit_checkpoints(tree, folder, order, [&](const ops::Checkpoint& found) {
    std::string reason = why_passed_over(found);
    if (reason.empty() && found.made_by.empty()) {
      choice.path = found.path;
      return false;
    }
    if (reason.empty()) {
      if (!first_made) first_made = choice.passed_over.size();
      reason = fmt::format("`ckptfs {}` made it, not a trainer", found.made_by);
    }
    choice.passed_over.emplace_back(found.path, reason);
    return true;
  });
  if (!choice.path && first_made) {
    choice.path = choice.passed_over[*first_made].first;
    choice.passed_over.resize(*first_made);
  }
  return choice;
}

Exit run_latest(Tree& tree, const Arguments& arguments, Output& output) {
  const auto shown = [&](const std::string& path) {
    const std::string text = arguments.shown(path);
    return text.empty() ? "." : text;
  };
  const bool as_json = arguments.has("--json");
  const auto order = arguments.has("--by-time") ? ops::Newest::by_time : ops::Newest::by_step;
  const LatestChoice choice = choose_latest(tree, arguments.value("DIR"), order);
  std::optional<std::string> newest;
  if (choice.path) newest = shown(*choice.path);
  std::vector<Json> passed_over;
  for (const auto& [path, reason] : choice.passed_over) {
    passed_over.push_back(Json::object({{"path", shown(path)}, {"reason", reason}}));
    if (!as_json) output.note(fmt::format("passed over {}: {}", shown(path), reason));
  }

  if (as_json) {
    output.json(Json::object(
        {{"path", newest ? Json(*newest) : Json()}, {"passed_over", Json::array(passed_over)}}));
    return newest ? Exit::done : Exit::failed;
  }
  if (!newest) fail(ENOENT, "{} holds no complete checkpoint", shown(arguments.value("DIR")));
  if (printable(*newest) != *newest) {
    fail(EILSEQ, "the path {} cannot be printed as it is; rename it", *newest);
  }
  output.line(*newest);
  return Exit::done;
}

}  // namespace

Command latest_command() {
  return {
      .name = "latest",
      .summary = "Print the newest complete checkpoint, to resume from",
      .details =
          "Passes over saves that were cut short, are still being written or are known to be\n"
          "damaged, and says why on standard error. A merged, applied, sparsified or frozen tag\n"
          "is printed only if there is no other. With none to print, the exit status is 1.\n"
          "Among names that differ only in their step, the highest is the newest; otherwise\n"
          "the last written.",
      .examples = {"ckptfs latest ckpt/run",
                   R"(from=$(ckptfs latest ckpt/run); python train.py ${from:+--resume "$from"})",
                   "ckptfs latest run --store store --json"},
      .parameters = {{.name = "DIR",
                      .kind = Kind::tree_path,
                      .help = "The folder that the trainer saves in (default: .)",
                      .optional = true},
                     {"--by-time", Kind::flag, "Ignore the steps in names"},
                     kJsonFlag},
      .run_on_tree = run_latest};
}

}  // namespace ckptfs::cli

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

Exit run_latest(Tree& tree, const Arguments& arguments, Output& output) {
  const auto shown = [&](const std::string& path) {
    const std::string text = arguments.shown(path);
    return text.empty() ? "." : text;
  };
  const bool as_json = arguments.has("--json");
  const auto order = arguments.has("--by-time") ? ops::Newest::by_time : ops::Newest::by_step;
  std::optional<std::string> newest;
  std::vector<Json> passed_over;
  ops::visit_checkpoints(tree, arguments.value("DIR"), order, [&](const ops::Checkpoint& found) {
    const std::string path = shown(found.path);
    const std::string reason = why_passed_over(found);
    if (reason.empty()) {
      newest = path;
    } else if (as_json) {
      passed_over.push_back(Json::object({{"path", path}, {"reason", reason}}));
    } else {
      output.note(fmt::format("passed over {}: {}", path, reason));
    }
    return !newest;
  });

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
  return {.name = "latest",
          .summary = "Print the newest complete checkpoint, to resume from",
          .details =
              "Passes over saves that were cut short or are still being written, and says why on\n"
              "standard error. With none to print, the exit status is 1. Among names that differ\n"
              "only in their step, the highest is the newest; otherwise the last written.",
          .examples = {"ckptfs latest ckpt/run",
                       "python train.py --resume_from_checkpoint \"$(ckptfs latest ckpt/run)\"",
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

#include "ops/thinning/thin.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/text.h"
#include "cli/quantities.h"
#include "cli/reports/json.h"

namespace ckptfs::cli {
namespace {

ops::ThinOptions parse_thin_options(const Arguments& arguments) {
  if (!arguments.has("--keep-state"))
    fail(EINVAL, "say how many tags stay whole, as in --keep-state 2");
  ops::ThinOptions options{.keep_state = parse_count(arguments.value("--keep-state")),
                           .dry_run = arguments.has("--dry-run")};
  if (const auto steps = arguments.find("--keep-every")) {
    options.keep_every = parse_count(*steps);
    if (options.keep_every == 0) fail(EINVAL, "--keep-every must be 1 or more");
  }
  return options;
}

bool is_thinned(const ops::ThinnedTag& tag) {
  return tag.why_whole.empty() && tag.failure.empty();
}

std::vector<std::string> added_paths_of(const ops::ThinnedTag& tag) {
  std::vector<std::string> paths;
  for (const auto& [path, size] : tag.record.added) paths.push_back(path);
  return paths;
}

Json thinned_tag_as_json(const ops::ThinnedTag& tag, const Arguments& arguments) {
  const Json unclassified = json_list(tag.record.unclassified, [](const auto& file) {
    return Json::object({{"file", file.first}, {"reason", file.second}});
  });
  const std::vector<std::string> none;
  return Json::object({{"path", arguments.shown(tag.path)},
                       {"thinned", is_thinned(tag)},
                       {"reason", json_or_null(tag.why_whole)},
                       {"error", json_or_null(tag.failure)},
                       {"dropped", is_thinned(tag) ? tag.record.dropped : none},
                       {"added", is_thinned(tag) ? added_paths_of(tag) : none},
                       {"lost_bytes", is_thinned(tag) ? tag.lost_bytes : 0},
                       {"unclassified", unclassified}});
}

std::string some_of(const std::vector<std::string>& paths) {
  constexpr size_t kMostNamed = 6;
  const auto named = std::span(paths).first(std::min(kMostNamed, paths.size()));
  const std::string rest =
      paths.size() > kMostNamed ? fmt::format(" and {} more", paths.size() - kMostNamed) : "";
  return fmt::format("{}{}", fmt::join(named, ", "), rest);
}

void print_thinned_tag(const ops::ThinnedTag& tag, const Arguments& arguments, Output& output) {
  const std::string path = arguments.shown(tag.path);
  if (!tag.why_whole.empty())
    output.line(fmt::format("{} stays as it is: {}", path, tag.why_whole));
  if (is_thinned(tag)) {
    const bool is_dry = arguments.has("--dry-run");
    const std::vector<std::string> added = added_paths_of(tag);
    output.line(fmt::format(
        "{} {} {}: {}{}", path, is_dry ? "would lose" : "lost", format_size(tag.lost_bytes),
        some_of(tag.record.dropped),
        added.empty() ? "" : (is_dry ? "; it would get " : "; it got ") + some_of(added)));
  }
  for (const auto& [file, reason] : tag.record.unclassified) {
    output.line(fmt::format("  {} is kept as it is: {}", file, reason));
  }
}

Exit run_thin(Tree& tree, const Arguments& arguments, Output& output) {
  ops::ThinOptions options = parse_thin_options(arguments);
  options.progress = output.progress_as("Thinning");
  const std::string& folder = arguments.value("DIR");
  const ops::ThinReport report = ops::thin(tree, folder, options);
  if (report.tags.empty()) fail(ENOENT, "there are no checkpoints in {}", arguments.shown(folder));
  const auto count = static_cast<uint64_t>(std::ranges::count_if(report.tags, is_thinned));
  // A mount does this by itself, once the trash expires.
  const Store& store = tree.store();
  if (count > 0 && !options.dry_run && store.retention().trash == 0) {
    tree.store().collect(false, output.progress_as("Collecting"));
  }
  Exit status = Exit::done;
  for (const ops::ThinnedTag& tag : report.tags) {
    if (!arguments.has("--json")) print_thinned_tag(tag, arguments, output);
    if (tag.failure.empty()) continue;
    output.note(fmt::format("cannot thin {}: {}", arguments.shown(tag.path), tag.failure));
    status = Exit::failed;
  }
  if (arguments.has("--json")) {
    const Json tags = json_list(
        report.tags, [&](const auto& tag) { return thinned_tag_as_json(tag, arguments); });
    output.line(json_text(Json::object(
        {{"tags", tags}, {"freed_bytes", report.freed_bytes}, {"dry_run", options.dry_run}})));
  } else if (count == 0) {
    output.line("No tag is thinned.");
  } else {
    output.line(
        fmt::format("{} {}, which frees up to {}{}.", options.dry_run ? "Would thin" : "Thinned",
                    counted(count, "tag"), format_size(report.freed_bytes),
                    store.retention().trash == 0
                        ? ""
                        : " when the trash expires. Until then, `ckptfs restore` undoes it"));
  }
  return status;
}

}  // namespace

Command thin_command() {
  return {
      .name = "thin",
      .summary = "Drop the optimizer state of older tags, and keep their weights",
      .details =
          "The newest N complete tags of each folder stay whole. So do snapshots, incomplete "
          "tags,\n"
          "and tags that a link such as `best` points to. Training cannot resume from a thinned "
          "tag.\n"
          "Weights that share a file with state, or are sharded, move to a safetensors file.\n"
          "What a tag loses goes to the trash, and `ckptfs restore` brings it back while that "
          "lasts.",
      .examples = {"ckptfs thin ckpt/run --keep-state 2 --dry-run",
                   "ckptfs thin ckpt/run --keep-state 2 --keep-every 10000"},
      .parameters = {{"DIR", Kind::tree_path, "A run, or a folder of runs"},
                     {"--keep-state", Kind::count, "How many of the newest tags stay whole", "N"},
                     {"--keep-every", Kind::count, "So do tags whose step is a multiple of this",
                      "STEPS"},
                     {"--dry-run", Kind::flag, "Only say what each tag would lose"},
                     kJsonFlag},
      .check_usage = parse_thin_options,
      .run_on_tree = run_thin,
      .needs_kept_weights = true};
}

}  // namespace ckptfs::cli

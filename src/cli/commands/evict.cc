#include "remote/sync/evict.h"

#include "base/text.h"
#include "cli/quantities.h"
#include "cli/remote_options.h"
#include "cli/reports/json.h"
#include "remote/remotes.h"
#include "remote/sync/mirror.h"

namespace ckptfs::cli {
namespace {

remote::Address remote_for_evicting(Tree& tree, const Arguments& arguments) {
  if (arguments.has("--remote")) return remote_address(arguments, "--remote");
  if (const remote::Mirror* mirror = remote::Remotes::of(tree).mirror())
    return remote::address_of(mirror->url());
  const std::vector<KnownRemote> known = tree.store().read().known_remotes();
  if (known.size() != 1 || known[0].url.empty())
    fail(EINVAL, "name the remote that holds it with --remote REMOTE");
  return remote::address_of(known[0].url);
}

Exit run_evict(Tree& tree, const Arguments& arguments, Output& output) {
  // A cache would vouch for bytes that the remote may have lost.
  remote::FetchCache none(Os::real(), "");
  remote::Remote holder(remote_for_evicting(tree, arguments), none);
  const uint64_t before = tree.status().stored_bytes;
  const remote::EvictReport report = remote::evict(tree, holder, arguments.value("PATH"),
                                                   output.progress_as("Checking the remote"));
  tree.store().collect(false, output.progress_as("Collecting"));
  const uint64_t freed = before - std::min(before, tree.status().stored_bytes);
  for (const remote::Unpushed& one : report.kept) {
    output.note(fmt::format("{} stays here: {}", arguments.shown(one.path), one.reason));
  }
  if (arguments.has("--json")) {
    output.line(json_text(Json::object({{"remote", holder.url()},
                                        {"files", report.files},
                                        {"logical_bytes", report.logical_bytes},
                                        {"freed_bytes", freed},
                                        {"kept", unpushed_as_json(report.kept)}})));
  } else {
    output.line(fmt::format("Evicted {} ({}), freeing {}.", counted(report.files, "file"),
                            format_size(report.logical_bytes), format_size(freed)));
  }
  return report.kept.empty() ? Exit::done : Exit::failed;
}

}  // namespace

Command evict_command() {
  return {
      .name = "evict",
      .summary = "Free the local space of a pushed tag, and leave it listed",
      .details =
          "Reads each file back from the remote first, and keeps those that the remote does not\n"
          "hold as they are. Evicted files are fetched when read; `ckptfs pull` makes them local\n"
          "again. Data that other tags here build on stays.",
      .examples = {"ckptfs evict ckpt/run1/step-100",
                   "ckptfs evict run0 --store store --remote s3://bucket/project"},
      .parameters = {{"PATH", Kind::tree_path, "A run, tag or file"},
                     {"--remote", Kind::remote, "The remote that holds it (default: the mount's)",
                      "REMOTE"},
                     kJsonFlag},
      .run_on_tree = run_evict};
}

}  // namespace ckptfs::cli

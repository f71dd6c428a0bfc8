#include <fmt/core.h>

#include "base/text.h"
#include "cli/command.h"
#include "ops/tree_paths.h"
#include "store/store.h"

namespace ckptfs::cli {
namespace {

Exit run_gc(Tree& tree, const Arguments& arguments, Output& output) {
  // A slip of the finger must not empty the trash.
  ops::find_path(tree, arguments.find("DIR").value_or(""));
  const uint64_t before = tree.status().stored_bytes;
  tree.store().upkeep().collect(arguments.has("--now"), output.progress_as("Collecting"));
  const Status after = tree.status();
  const uint64_t freed = before - std::min(before, after.stored_bytes);
  if (arguments.has("--json")) {
    output.json(Json::object({{"freed_bytes", freed}, {"stored_bytes", after.stored_bytes}}));
    return Exit::done;
  }
  output.line(fmt::format("Freed {}; the store now takes {}.", format_size(freed),
                          format_size(after.stored_bytes)));
  if (const uint64_t kept = after.trash_bytes + after.version_bytes; kept > 0) {
    output.line(fmt::format("{} is kept for `ckptfs restore`{}.", format_size(kept),
                            arguments.has("--now") ? ", as the last good copy of incomplete files"
                                                   : "; --now drops it"));
  }
  return Exit::done;
}

}  // namespace

Command gc_command() {
  return {.name = "gc",
          .summary = "Give back the space of deleted data",
          .details =
              "A mount does this by itself where much is gained. This does it now, wherever\n"
              "anything is, for the whole store. Readers and writers may carry on meanwhile.",
          .examples = {"ckptfs gc ckpt", "ckptfs gc --now --store store"},
          .parameters = {kAnyPathInMount,
                         {"--now", Kind::flag, "Also drop all trash and old versions, for good"},
                         kJsonFlag},
          .run_on_tree = run_gc};
}

}  // namespace ckptfs::cli

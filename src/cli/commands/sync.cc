#include "cli/command.h"

namespace ckptfs::cli {
namespace {

Exit run_sync(Tree& tree, const Arguments& /*arguments*/, Output& output) {
  tree.sync(output.progress_as("Packing"));
  return Exit::done;
}

}  // namespace

Command sync_command() {
  return {.name = "sync",
          .summary = "Wait until every closed file is packed and durable",
          .details = "Covers the whole store. Files that are still open for writing are left out.",
          .examples = {"ckptfs sync ckpt", "ckptfs sync --store store"},
          .parameters = {kAnyPathInMount},
          .run_on_tree = run_sync};
}

}  // namespace ckptfs::cli

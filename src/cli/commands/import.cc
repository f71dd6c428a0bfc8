#include "cli/reports/copy_report.h"

namespace ckptfs::cli {
namespace {

Exit run_import(Tree& tree, const Arguments& arguments, Output& output) {
  const std::string& tag = arguments.value("TAG");
  const ops::CopyReport report = ops::import_path(
      tree, arguments.value("FOLDER"), tag,
      {.base = arguments.find("--base"), .progress = output.progress_as("Importing")});
  print_copy_report(report, "Imported", arguments.shown(tag), arguments, output);
  return Exit::done;
}

}  // namespace

Command import_command() {
  return {
      .name = "import",
      .summary = "Copy a checkpoint, or a folder of them, into a store",
      .details =
          "Checkpoints are taken in natural order (step-9 before step-10) and packed on the way.\n"
          "Modes, times and links are kept, but a link to a file outside FOLDER becomes a copy.\n"
          "TAG appears whole or not at all, and FOLDER is left as it is. With --store, a missing\n"
          "store is created.",
      .examples = {"ckptfs import old/run1 ckpt/run1",
                   "ckptfs import out/final tuned --base pretrained --store store"},
      .parameters = {{"FOLDER", Kind::input_path, "A checkpoint folder or file, or a whole run"},
                     {"TAG", Kind::tree_name, "Its new name, which must not exist"},
                     {"--base", Kind::tree_path, "Store it as changes to this tag", "TAG"},
                     kJsonFlag},
      .run_on_tree = run_import,
      .creates_store = true};
}

}  // namespace ckptfs::cli

#include "ops/updates/apply.h"

#include <fmt/core.h>

#include "cli/command.h"
#include "cli/quantities.h"
#include "cli/reports/json.h"
#include "cli/tensor_options.h"
#include "ops/updates/sparse_files.h"

namespace ckptfs::cli {
namespace {

ops::ApplyOptions parse_apply_options(const Arguments& arguments) {
  ops::ApplyOptions options{.filter = name_filter_from(arguments),
                            .tensor = arguments.find("--tensor")};
  if (const auto mode = arguments.find("--mode")) options.mode = ops::parse_sparse_mode(*mode);
  return options;
}

Exit run_apply(Tree& tree, const Arguments& arguments, Output& output) {
  ops::ApplyOptions options = parse_apply_options(arguments);
  options.checking = output.progress_as("Checking the base");
  options.applying = output.progress_as("Applying");
  options.packing = output.progress_as("Packing");
  const std::string& destination = arguments.value("--into");
  const ops::ApplyReport report = ops::apply_update(
      tree, arguments.value("BASE"), arguments.value("UPDATE"), destination, options);
  output.notes(report.remarks);
  if (!arguments.has("--json")) {
    output.line(fmt::format("Made {}: {} update to {}", arguments.shown(destination), report.kind,
                            counted(report.tensors.size(), "tensor")));
    return Exit::done;
  }
  const Json tensors = json_list(report.tensors, [](const ops::AppliedTensor& tensor) {
    return Json::object({{"file", tensor.file}, {"name", tensor.name}});
  });
  output.line(
      json_text(Json::object({{"tag", destination}, {"kind", report.kind}, {"tensors", tensors}})));
  return Exit::done;
}

}  // namespace

Command apply_command() {
  return {
      .name = "apply",
      .summary = "Make a new tag from an adapter, a sparse update or a patch",
      .details =
          "UPDATE, inside the mount or outside it, is one of:\n"
          "  a PEFT adapter's folder: LoRA, DoRA or IA3\n"
          "  a patch from `ckptfs diff A B --patch FILE`, which applies only to A\n"
          "  a safetensors file with NAME.indices (positions in the flattened tensor) and\n"
          "    NAME.values for each tensor, and \"mode\" in its metadata or --mode\n"
          "  a matrix from scipy.sparse.save_npz called NAME.npz, or a folder of them\n"
          "The new tag has BASE's files and types, and shares all that did not change.",
      .examples =
          {"ckptfs apply ckpt/llama ckpt/lora-500 --into ckpt/tuned",
           "ckptfs apply ckpt/step-100 fix.patch --into ckpt/step-101",
           "ckptfs apply ckpt/base delta.npz --tensor fc.weight --mode add --into ckpt/new"},
      .parameters = {{"BASE", Kind::tree_path, "A tag, or one checkpoint file"},
                     {"UPDATE", Kind::input_anywhere, "A file or folder"},
                     kIntoOption,
                     {"--mode", Kind::text, "What a sparse update does with its values", "set|add"},
                     {"--tensor", Kind::text, "The tensor that one .npz file updates", "NAME"},
                     kIncludeOption,
                     kExcludeOption,
                     kJsonFlag},
      .check_usage = parse_apply_options,
      .run_on_tree = run_apply};
}

}  // namespace ckptfs::cli

#include "ops/consolidate.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "cli/quantities.h"
#include "cli/reports/json.h"
#include "cli/tensor_options.h"

namespace ckptfs::cli {
namespace {

DType parse_consolidated_type(std::string_view text) {
  constexpr std::array<std::pair<DType, std::array<std::string_view, 3>>, 4> kSpellings{{
      {DType::bf16, {"bf16", "bfloat16", "bfloat16"}},
      {DType::f16, {"f16", "fp16", "float16"}},
      {DType::f32, {"f32", "fp32", "float32"}},
      {DType::f64, {"f64", "fp64", "float64"}},
  }};
  for (const auto& [type, names] : kSpellings) {
    if (std::ranges::find(names, text) != names.end()) return type;
  }
  fail(EINVAL, "--dtype takes bf16, f16, f32 or f64, not '{}'", text);
}

checkpoint::Role parse_view_name(std::string_view text) {
  for (const checkpoint::Role part : checkpoint::kJoinedRoles) {
    if (name_of(part) == text) return part;
  }
  fail(EINVAL, "--view takes model, master or optimizer, not '{}'", text);
}

ops::ConsolidateOptions parse_consolidate_options(const Arguments& arguments) {
  ops::ConsolidateOptions options{.filter = name_filter_from(arguments)};
  if (const auto view = arguments.find("--view")) options.part = parse_view_name(*view);
  if (const auto type = arguments.find("--dtype")) options.dtype = parse_consolidated_type(*type);
  if (const auto size = arguments.find("--max-shard-size")) {
    options.max_shard_bytes = parse_size(*size);
    if (options.max_shard_bytes == 0) fail(EINVAL, "--max-shard-size must be more than 0");
  }
  const std::string& out = arguments.value("OUT");
  for (const char* ending : {".pt", ".pth", ".bin", ".ckpt", ".pdparams", ".gguf", ".npz"}) {
    if (out.ends_with(ending)) fail(EINVAL, "OUT must end in .safetensors, or be a folder");
  }
  return options;
}

Exit run_consolidate(Tree& tree, const Arguments& arguments, Output& output) {
  ops::ConsolidateOptions options = parse_consolidate_options(arguments);
  options.progress = output.progress_as("Consolidating");
  const std::string& out = arguments.value("OUT");
  ops::ConsolidateReport report = ops::consolidate(tree, arguments.value("TAG"), out, options);
  output.notes(report.remarks);
  for (std::string& path : report.files) path = arguments.shown(path);
  if (arguments.has("--json")) {
    output.line(json_text(Json::object({{"source", report.source},
                                        {"tensors", report.tensors},
                                        {"bytes", report.bytes},
                                        {"files", report.files}})));
  } else {
    output.line(fmt::format("Wrote {}: {}, {} (from {})", report.files.back(),
                            counted(report.tensors, "tensor"), format_size(report.bytes),
                            report.source));
  }
  return Exit::done;
}

}  // namespace

Command consolidate_command() {
  return {
      .name = "consolidate",
      .summary = "Join a sharded checkpoint into one safetensors model",
      .details =
          "Reads DeepSpeed ZeRO, torch.distributed.checkpoint, Paddle, Hugging Face shards and\n"
          "single files, and follows a `latest` file. An OUT that does not end in .safetensors is\n"
          "a folder, and also gets the tag's configuration and tokenizer. Nothing is overwritten.\n"
          "To use the model without a copy, open TAG/.views/model.safetensors.",
      .examples =
          {"ckptfs consolidate ckpt/global_step500 model.safetensors",
           "ckptfs consolidate ckpt/checkpoint-500 release --dtype bf16 --max-shard-size 5G"},
      .parameters = {{"TAG", Kind::tree_path, "A tag, a folder with a `latest` file, or one file"},
                     {"OUT", Kind::output_anywhere, "A new NAME.safetensors, or a folder"},
                     {"--view", Kind::text, "model (default), master or optimizer", "NAME"},
                     {"--dtype", Kind::text, "Convert floats to bf16, f16, f32 or f64", "TYPE"},
                     {"--max-shard-size", Kind::size,
                      "Split into shards, with a Hugging Face index", "SIZE"},
                     kIncludeOption,
                     kExcludeOption,
                     kJsonFlag},
      .check_usage = parse_consolidate_options,
      .run_on_tree = run_consolidate};
}

}  // namespace ckptfs::cli

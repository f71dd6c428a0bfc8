#include "ops/consolidate.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/joined/join.h"
#include "checkpoint/joined/safetensors_view.h"
#include "ops/output.h"
#include "vfs/paths.h"

namespace ckptfs::ops {
namespace {

constexpr std::string_view kConsolidatedSuffix = ".safetensors";

struct OutputShard {
  std::string name;
  std::shared_ptr<const FileView> bytes;
};

std::vector<WholeTensor> tensors_to_consolidate(const checkpoint::JoinedTag& joined,
                                                const ConsolidateOptions& options,
                                                JoinedChooser& chooser) {
  std::vector<WholeTensor> chosen;
  for (const WholeTensor& tensor : joined.require(options.part)) {
    if (chooser.choose(options.part, tensor) != JoinedChooser::Choice::chosen) continue;
    chosen.push_back(tensor);
    // fp8 values mean nothing without their scales, and a step count would not survive bf16.
    const bool is_counter = options.part == Role::optimizer && tensor.elements() == 1;
    if (options.dtype && is_float(tensor.dtype) && size_of(tensor.dtype) > 1 && !is_counter) {
      chosen.back().dtype = *options.dtype;
    }
  }
  chooser.require_matches();
  if (chosen.empty()) fail(ENOENT, "--exclude leaves no tensor to write");
  return chosen;
}

std::vector<OutputShard> plan_output_shards(Tree& tree, std::vector<WholeTensor> tensors,
                                            const std::string& stem, uint64_t max_bytes) {
  std::vector<std::vector<WholeTensor>> groups;
  uint64_t filled = 0;
  for (WholeTensor& tensor : tensors) {
    const uint64_t size = tensor.elements() * size_of(tensor.dtype);
    if (groups.empty() || filled + size > max_bytes) {
      groups.emplace_back();
      filled = 0;
    }
    filled += size;
    groups.back().push_back(std::move(tensor));
  }
  std::vector<OutputShard> shards;
  for (std::vector<WholeTensor>& group : groups) {
    const std::string number =
        groups.size() > 1 ? fmt::format("-{:05}-of-{:05}", shards.size() + 1, groups.size()) : "";
    shards.push_back({fmt::format("{}{}{}", stem, number, kConsolidatedSuffix),
                      checkpoint::open_safetensors_view(tree, std::move(group))});
  }
  return shards;
}

std::string json_file_text(const nlohmann::json& value) {
  return value.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
}

std::string shard_index_text(const std::vector<OutputShard>& shards) {
  nlohmann::json index;
  uint64_t total = 0;
  for (const OutputShard& shard : shards) {
    for (const formats::Tensor& tensor : shard.bytes->layout()->tensors) {
      index["weight_map"][tensor.name] = shard.name;
      total += tensor.span();
    }
  }
  index["metadata"]["total_size"] = total;
  return json_file_text(index);
}

// Each worker decodes, converts and writes a chunk at a time.
void copy_view_to(OutputFile& file, const FileView& view, ThreadPool& pool,
                  const std::function<void(uint64_t)>& count_bytes) {
  constexpr uint64_t kChunkBytes = kMiB;
  ReadAhead ahead;
  Mutex writing;
  pool.for_each(divide_up(view.size(), kChunkBytes), [&](size_t chunk) {
    uint64_t offset = chunk * kChunkBytes;
    const Slices slices = view.read_slices(offset, kChunkBytes, &ahead);
    const Lock lock(writing);
    for (const Slice& slice : slices) {
      file.write(offset, slice.bytes);
      offset += slice.bytes.size();
    }
    count_bytes(offset - chunk * kChunkBytes);
  });
}

// What from_pretrained() reads besides the weights.
bool is_model_companion(const std::string& name) {
  constexpr std::array kPatterns{"config.json",
                                 "generation_config.json",
                                 "*processor*.json",
                                 "tokenizer*",
                                 "vocab.*",
                                 "merges.txt",
                                 "*.model",
                                 "special_tokens_map.json",
                                 "added_tokens.json",
                                 "chat_template.*",
                                 "configuration_*.py",
                                 "modeling_*.py",
                                 "tokenization_*.py"};
  return std::ranges::any_of(kPatterns, [&](const char* glob) { return matches_glob(glob, name); });
}

// from_pretrained() casts the weights to the type that the configuration names.
std::string config_with_dtype(const std::string& text, DType type) {
  nlohmann::json config = nlohmann::json::parse(text, nullptr, false);
  if (!config.is_object()) return text;
  const std::string name =
      type == DType::bf16 ? "bfloat16" : fmt::format("float{}", 8 * size_of(type));
  const auto retype = [&](nlohmann::json& object) {
    for (const char* key : {"dtype", "torch_dtype"}) {
      if (object.contains(key)) object[key] = name;
    }
  };
  retype(config);
  for (nlohmann::json& part : config) retype(part);  // such as text_config
  return json_file_text(config);
}

void add_model_companions(Tree& tree, const checkpoint::Folder& folder, bool is_adapter,
                          std::optional<DType> dtype, OutputFolder& files) {
  for (const std::string& name : folder.file_names()) {
    const bool is_wanted =
        is_model_companion(name) || (is_adapter && name == "adapter_config.json");
    if (!is_wanted || files.exists(name)) continue;
    if (dtype && name == "config.json") {
      const std::string text = config_with_dtype(folder.read_text(name, 64 * kMiB), *dtype);
      files.add(name).write(0, bytes_of(text));
    } else {
      copy_view_to(files.add(name), *folder.open(name)->view, tree.store().workers(),
                   [](uint64_t) {});
    }
  }
}

}  // namespace

ConsolidateReport consolidate(Tree& tree, const std::string& tag, const std::string& out,
                              const ConsolidateOptions& options) {
  const checkpoint::JoinedTag joined = checkpoint::join_tag(tree, tag);
  JoinedChooser chooser(options.filter);
  std::vector<WholeTensor> tensors = tensors_to_consolidate(joined, options, chooser);
  ConsolidateReport report{
      .source = joined.source, .tensors = tensors.size(), .remarks = chooser.remarks(tag)};

  const bool is_model = options.part == Role::model;
  const bool is_adapter = is_model && base_name(joined.source).starts_with("adapter_model.");
  const bool is_folder = !out.ends_with(kConsolidatedSuffix);
  const std::filesystem::path path(out);
  std::string stem(is_adapter ? "adapter_model" : name_of(options.part));
  if (!is_folder) stem = path.stem();
  const auto shards = plan_output_shards(tree, std::move(tensors), stem, options.max_shard_bytes);
  for (const OutputShard& shard : shards) report.bytes += shard.bytes->size();

  OutputFolder files(tree, is_folder ? path : path.parent_path());
  // A loader would take either of these in place of the other.
  const std::string single = stem + std::string(kConsolidatedSuffix);
  const std::string index = single + ".index.json";
  for (const std::string& name : {single, index}) {
    if (!files.exists(name)) continue;
    fail(EEXIST, "{} already exists; remove it or choose another name",
         (is_folder ? path / name : path.parent_path() / name).string());
  }
  if (const Inode top = find_path(tree, tag); is_folder && is_model && S_ISDIR(top.mode)) {
    // The nearest to the weights wins, of the folders on the way that `latest` files led.
    const auto folder = checkpoint::Folder::watched(tree, top.ino);
    // verl keeps them in a folder beside the weights.
    const std::string innermost = join_path(joined.folder, "huggingface");
    for (std::string_view inner = innermost;; inner = parent_path(inner)) {
      if (const auto found = folder.subfolder(inner)) {
        add_model_companions(tree, *found, is_adapter, options.dtype, files);
      }
      if (inner.empty()) break;
    }
  }
  uint64_t done = 0;
  for (const OutputShard& shard : shards) {
    copy_view_to(files.add(shard.name), *shard.bytes, tree.store().workers(), [&](uint64_t bytes) {
      done += bytes;
      if (options.progress) options.progress(done, report.bytes);
    });
  }
  if (shards.size() > 1) files.add(index).write(0, bytes_of(shard_index_text(shards)));
  report.files = files.publish(options.progress);
  return report;
}

}  // namespace ckptfs::ops

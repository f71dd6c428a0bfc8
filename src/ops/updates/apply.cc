#include "ops/updates/apply.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/reader.h"
#include "formats/zip.h"
#include "ops/tensors/tag_editor.h"
#include "ops/updates/adapter.h"
#include "ops/updates/patch_record.h"
#include "ops/updates/sparse_files.h"
#include "ops/updates/untie.h"

namespace ckptfs::ops {
namespace {

constexpr std::string_view kAdapterConfigName = "adapter_config.json";
constexpr std::string_view kAdapterSafetensorsName = "adapter_model.safetensors";
constexpr std::string_view kAdapterPickleName = "adapter_model.bin";
constexpr std::string_view kScipySuffix = ".npz";

struct UpdatePlan {
  std::string kind;
  std::vector<Edit> edits;
  std::unique_ptr<UntiedBase> untied;  // if set, the edits are for this in place of the base
};

// Tells what kind of update a path is, and has its reader turn it into edits.
class UpdatePlanner {
 public:
  UpdatePlanner(Tree& tree, const Targets& targets, const std::string& destination,
                const ApplyOptions& options)
      : tree_(tree), targets_(targets), destination_(destination), options_(options) {}

  UpdatePlan plan(const std::string& path) const {
    if (auto names = list_update_folder(tree_, path)) return plan_folder(path, std::move(*names));
    const std::string_view name = base_name(path);
    const std::string folder(parent_path(path));
    if (name == kAdapterConfigName) return plan(folder);
    if (name == kAdapterSafetensorsName || name == kAdapterPickleName) {
      return plan_adapter(folder, name);
    }
    const UpdateFile file = open_update_file(tree_, path);
    const Bytes head = formats::head_of(*file.bytes);
    if (formats::is_safetensors(head)) return plan_safetensors(file);
    if (!formats::is_zip(head) || !formats::first_zip_name(head).ends_with(".npy")) {
      fail_unknown(path);
    }
    UpdatePlan plan{"sparse"};
    add_matrix(file, plan);
    return plan;
  }

 private:
  [[noreturn]] static void fail_unknown(const std::string& path) {
    fail(EINVAL,
         "{} is not an update: give a PEFT adapter's folder, a patch, indices and values in "
         "safetensors, or SciPy's .npz",
         path);
  }

  void refuse_tensor_option() const {
    if (options_.tensor) fail(EINVAL, "--tensor is only for a single .npz file");
  }

  SparseMode mode_for(const std::string& path, std::optional<SparseMode> stated = {}) const {
    if (stated && options_.mode && stated != options_.mode) {
      fail(EINVAL, "{} states the other mode; leave out --mode", path);
    }
    if (stated) return *stated;
    if (options_.mode) return *options_.mode;
    fail(EINVAL, "{} does not say what to do with its values; give --mode add or --mode set", path);
  }

  UpdatePlan plan_folder(const std::string& folder, std::vector<std::string> names) const {
    refuse_tensor_option();
    for (const std::string_view weights : {kAdapterSafetensorsName, kAdapterPickleName}) {
      if (std::ranges::count(names, weights) != 0) return plan_adapter(folder, weights);
    }
    if (std::ranges::count(names, kAdapterConfigName) != 0) {
      fail(ENOENT, "the adapter {} lacks its {}", folder, kAdapterSafetensorsName);
    }
    std::erase_if(names, [](const std::string& name) { return !name.ends_with(kScipySuffix); });
    if (names.empty()) fail_unknown(folder);
    std::ranges::sort(names);
    UpdatePlan plan{"sparse"};
    for (const std::string& name : names) {
      add_matrix(open_update_file(tree_, join_path(folder, name)), plan);
    }
    return plan;
  }

  UpdatePlan plan_adapter(const std::string& folder, std::string_view weights) const {
    refuse_tensor_option();
    if (options_.mode) fail(EINVAL, "--mode is for sparse updates, but {} is an adapter", folder);
    const AdapterConfig config(open_update_file(tree_, join_path(folder, kAdapterConfigName)));
    const UpdateFile file = open_update_file(tree_, join_path(folder, weights));
    std::vector<SavedParameter> saved = saved_parameters(config, file);
    std::erase_if(saved, [&](const auto& one) { return !targets_.would_admit(one.name); });
    UpdatePlan plan{config.is_lora() ? "lora" : "ia3"};
    plan.untied = UntiedBase::make(tree_, targets_, saved, destination_, options_.applying);
    plan.edits = plan.untied
                     ? adapter_edits(config, file, Targets(plan.untied->tag(), options_.filter), {})
                     : adapter_edits(config, file, targets_, tied_copies_in(targets_));
    return plan;
  }

  UpdatePlan plan_safetensors(const UpdateFile& file) const {
    refuse_tensor_option();
    const bool is_empty = tensors_in(file).empty();  // also names the file if it is damaged
    const formats::SafetensorsMetadata metadata = formats::safetensors_metadata(*file.bytes);
    std::optional<SparseMode> stated;
    if (metadata.contains(kModeKey)) stated = parse_sparse_mode(metadata.at(kModeKey));
    // What is wrong with the file comes before what is missing from the command.
    if (!stated && !options_.mode) indexed_edits(file, targets_, SparseMode::set);
    const SparseMode mode = mode_for(file.path, stated);
    if (is_patch_record(metadata)) {
      return {"patch", patch_edits(file, metadata, targets_, options_.checking)};
    }
    if (is_empty) fail(EINVAL, "{} holds no tensors", file.path);
    UpdatePlan plan{"sparse"};
    for (auto& [key, edit] : indexed_edits(file, targets_, mode)) {
      plan.edits.push_back(std::move(edit));
    }
    return plan;
  }

  void add_matrix(const UpdateFile& file, UpdatePlan& plan) const {
    std::string stem(base_name(file.path));
    if (stem.ends_with(kScipySuffix)) stem.resize(stem.size() - kScipySuffix.size());
    if (!options_.tensor && !targets_.index_of(stem) && targets_.would_admit(stem)) {
      fail(ENOENT, "the name of {} picks no one tensor of {}; call it TENSOR.npz, or give --tensor",
           file.path, targets_.tag().path);
    }
    auto edit = scipy_edit(file, options_.tensor.value_or(stem), targets_, mode_for(file.path));
    if (edit) plan.edits.push_back(std::move(*edit));
  }

  Tree& tree_;
  const Targets& targets_;
  const std::string& destination_;
  const ApplyOptions& options_;
};

void run_edits(std::span<const Edit> edits, TagEditor& editor, const Progress& progress) {
  uint64_t total = 0;
  for (const Edit& edit : edits) total += edit.target.tensor->value_bytes();
  uint64_t finished = 0;
  for (const Edit& edit : edits) {
    uint64_t reached = 0;
    const auto report = [&] {
      if (progress) progress(finished + reached, total);
    };
    const auto write = [&](uint64_t first, ByteView values) {
      editor.write(edit.target, first, values);
      reached = first * size_of(edit.target.tensor->dtype) + values.size();
      report();
    };
    edit.run({write, report});
    finished += edit.target.tensor->value_bytes();
  }
}

}  // namespace

ApplyReport apply_update(Tree& tree, const std::string& base, const std::string& update,
                         const std::string& destination, const ApplyOptions& options) {
  require_unused_path(tree, destination);
  const Tag tag = checkpoint::open_tag(tree, base);
  const Targets targets(tag, options.filter);
  if (targets.all().empty()) {
    for (const TagFile& file : tag.files) require_all_tensors_found(tag, file);
    fail(EINVAL, "{} holds no tensors", base);
  }
  options.filter.require_matches_among(targets.all());

  UpdatePlan plan = UpdatePlanner(tree, targets, destination, options).plan(update);
  if (plan.edits.empty() && plan.kind != "patch") {
    fail(EINVAL, "--include and --exclude leave nothing of {} to apply", update);
  }
  const auto place_of = [](const Edit& edit) {
    return std::tuple(edit.target.file, edit.target.tensor->offset, edit.target.tensor);
  };
  std::ranges::sort(plan.edits, {}, place_of);
  if (const auto twice = std::ranges::adjacent_find(plan.edits, {}, place_of);
      twice != plan.edits.end()) {
    fail(EINVAL, "{} names {} twice", update, formats::quoted_name(twice->target.name()));
  }
  ApplyReport report{.kind = plan.kind,
                     .remarks = remarks_on_idle_excludes({&tag, 1}, options.filter)};
  for (const Edit& edit : plan.edits) {
    require_rewritable(tag, edit.target);
    report.tensors.push_back({edit.target.file->path, edit.target.name()});
  }

  if (plan.untied) {
    report.remarks.emplace_back(
        "the adapter retrained the embedding or the output layer alone, so they are no longer "
        "tied");
  }
  TagEditor editor(tree, plan.untied ? plan.untied->tag() : tag, destination);
  run_edits(plan.edits, editor, options.applying);
  Provenance provenance{
      .made_by = "apply", .inputs = {base}, .note = fmt::format("{} update {}", plan.kind, update)};
  if (!update.starts_with('/')) provenance.inputs.push_back(update);
  editor.publish(provenance, options.packing);
  return report;
}

}  // namespace ckptfs::ops

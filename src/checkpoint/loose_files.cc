#include "checkpoint/loose_files.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/completeness.h"
#include "checkpoint/frameworks/framework.h"
#include "checkpoint/names.h"
#include "checkpoint/roles.h"
#include "vfs/paths.h"

namespace ckptfs::checkpoint {
namespace {

// For a file whose tensors do not tell, such as a pickled estimator or a lone array.
bool is_named_like_a_model(std::string_view name) {
  const std::string_view stem = name.substr(0, name.rfind('.'));
  if (has_word(stem, {"latest", "state", "tracker", "info", "meta", "metadata", "args", "config",
                      "stats", "history", "metrics", "opt", "data", "buffer"})) {
    return false;
  }
  return is_step_name(name) ||
         has_word(name, {"model", "weights", "params", "checkpoint", "ckpt", "last", "best"});
}

// Trackers keep their counters and curves in tensors, and a tensor saved by itself may be anything.
bool may_be_weight(const formats::Tensor& tensor) {
  if (tensor.shape.size() == 1 &&
      has_word(tensor.name, {"loss", "losses", "acc", "accs", "accuracy", "accuracies", "metric",
                             "metrics", "history", "lr", "lrs", "rewards", "scores", "steps"})) {
    return false;
  }
  return !tensor.shape.empty() && tensor.name != "tensor";
}

// The names of a save's optimizer files, by their series.
std::map<std::string, std::string> optimizer_files_of(Tree& tree, const LooseSave& save) {
  std::map<std::string, std::string> names;
  for (const std::string& name : save.partners) {
    const auto file = follow_path(tree, kRootIno, join_path(parent_path(save.path), name));
    if (file && content_of_file(tree, name, *file) == FileContent::optimizer) {
      names.emplace(place_in_series(name).series, name);
    }
  }
  return names;
}

}  // namespace

FileContent content_of_file(Tree& tree, std::string_view name, const Inode& file) {
  const bool has_optimizers_name = has_word(name, {"optimizer", "optim", "pdopt"});
  if (is_companion_name(name)) {
    return has_optimizers_name ? FileContent::optimizer : FileContent::other;
  }
  std::shared_ptr<const formats::Layout> layout;
  try {
    layout = tree.view(file.ino)->layout();
  } catch (const Error& error) {
    if (!error.is_unreadable()) throw;
    layout = std::make_shared<const formats::Layout>();
  }
  bool has_optimizer = false;
  for (const formats::Tensor& tensor : layout->tensors) {
    const Role role = role_of_tensor("", tensor.name);
    has_optimizer |= role == Role::optimizer;
    const bool is_weight = role == Role::model || role == Role::master;
    if (is_weight && may_be_weight(tensor)) return FileContent::weights;
  }
  if (has_optimizer) return FileContent::optimizer;
  if (layout->format.empty() || !layout->problem.empty()) {
    const bool is_optimizer = has_optimizers_name || has_word(name, {"opt"});
    return is_optimizer ? FileContent::optimizer : FileContent::weights;
  }
  if (has_optimizers_name) return FileContent::optimizer;
  return is_named_like_a_model(name) ? FileContent::weights : FileContent::other;
}

std::string why_loose_save_is_incomplete(Tree& tree, const LooseSave& save, const Inode& file,
                                         std::span<const LooseSave> earlier) {
  std::string reason = why_file_is_incomplete(tree, base_name(save.path), file);
  if (!reason.empty()) return "it " + reason;
  if (file.size == 0) return "it is empty";
  reason = ask_frameworks(&Framework::why_other_files_fall_short, tree, save.path);
  if (!reason.empty()) return reason;

  for (const auto& [series, name] : optimizer_files_of(tree, save)) {
    reason = why_file_beside_is_incomplete(tree, save.path, name);
    if (!reason.empty()) return reason;
    reason = ask_frameworks(&Framework::why_other_files_fall_short, tree,
                            join_path(parent_path(save.path), name));
    if (!reason.empty()) return reason;
  }
  if (earlier.empty()) return "";
  auto usual = optimizer_files_of(tree, earlier.front());
  for (const LooseSave& other : earlier.subspan(1)) {
    const auto also = optimizer_files_of(tree, other);
    std::erase_if(usual, [&](const auto& one) { return !also.contains(one.first); });
  }
  for (const std::string& name : save.partners) usual.erase(place_in_series(name).series);
  if (usual.empty()) return "";
  return fmt::format("it has no optimizer file, as {} has in {}", base_name(earlier.front().path),
                     usual.begin()->second);
}

}  // namespace ckptfs::checkpoint

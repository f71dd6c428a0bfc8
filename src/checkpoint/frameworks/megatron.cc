// Megatron-LM and Megatron-Bridge: folders named iter_0000100, and tracker files beside them.

#include "base/error.h"
#include "checkpoint/frameworks/framework.h"
#include "checkpoint/names.h"

namespace ckptfs::checkpoint {
namespace {

bool is_megatron_rank(std::string_view name) {
  return name.starts_with("mp_rank_") && name.find('.') == std::string_view::npos;
}

std::optional<uint64_t> megatron_tracker(const Folder& tag) {
  return number_between("iter_", tag.name()) ? tracked_iteration(tag) : std::nullopt;
}

std::string check_megatron(const Folder& tag, const Folder* /*previous*/) {
  constexpr size_t kNameSize = std::string_view("iter_0000000").size();
  const auto iteration = number_between("iter_", tag.name());
  if (!iteration || tag.name().size() != kNameSize) return "";
  if (tag.find("../latest_train_state.pt") && !tag.has("train_state.pt")) {
    return not_reached("train_state.pt", "Megatron-Bridge");
  }
  if (const auto reached = megatron_tracker(tag)) {
    return *iteration > *reached ? fmt::format("Megatron's tracker is still at {}", *reached) : "";
  }
  const bool is_distributed = tag.has_any([](Name name) { return name.ends_with(".distcp"); });
  if (is_distributed && !tag.has("metadata.json")) {
    return not_reached("metadata.json", "Megatron");
  }
  if (tag.has_any(is_megatron_rank) && !tag.find(kIterationTracker)) {
    return not_reached(kIterationTracker, "Megatron");
  }
  return "";
}

std::string check_megatron_rank(const Folder& folder) {
  return is_megatron_rank(folder.name()) && folder.entries().empty() ? "it is empty" : "";
}

std::string why_megatron_cannot_be_joined(const Folder& folder) {
  const bool is_legacy = folder.subfolder("mp_rank_00") || folder.subfolder("mp_rank_00_000");
  return is_legacy ? "it is in Megatron's legacy format, whose shards cannot be joined" : "";
}

}  // namespace

extern const Framework kMegatron{
    .is_metadata = [](Name name) { return name == "metadata.json"; },
    .has_layout = [](const Folder& folder) { return folder.has_any(is_megatron_rank); },
    .has_end_marker = [](const Folder& tag) { return megatron_tracker(tag).has_value(); },
    .why_shards_are_missing = check_megatron_rank,
    .why_save_did_not_end = check_megatron,
    .why_not_joinable = why_megatron_cannot_be_joined,
};

}  // namespace ckptfs::checkpoint

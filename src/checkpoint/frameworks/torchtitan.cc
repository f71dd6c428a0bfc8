// torchtitan: folders named step-100. Most are distributed checkpoints, which distributed.cc knows.

#include "checkpoint/frameworks/framework.h"
#include "checkpoint/names.h"

namespace ckptfs::checkpoint {
namespace {

constexpr std::string_view kTitanMetadata = "metadata.pkl";  // of its other backend

bool is_titan_export(const Folder& tag) {
  return number_between("step-", tag.name()) && tag.has("sharded") && !tag.has(".metadata") &&
         !tag.has(kTitanMetadata);
}

std::string check_titan(const Folder& tag, const Folder* previous) {
  if (is_titan_export(tag)) {
    constexpr std::string_view kIndex = "model.safetensors.index.json";
    return tag.has(kIndex) ? "" : not_reached(kIndex, "torchtitan");
  }
  const bool is_titans =
      number_between("step-", tag.name()) && previous != nullptr && previous->has(kTitanMetadata);
  return is_titans && !tag.has(kTitanMetadata) ? not_reached(kTitanMetadata, "torchtitan") : "";
}

std::string why_titan_passes_over(const Folder& tag) {
  return is_titan_export(tag) ? "it is torchtitan's final export, which holds only weights" : "";
}

}  // namespace

extern const Framework kTorchtitan{
    .has_end_marker = is_titan_export,
    .why_save_did_not_end = check_titan,
    .why_not_resumable = why_titan_passes_over,
};

}  // namespace ckptfs::checkpoint

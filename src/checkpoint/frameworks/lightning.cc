// Lightning's sharded saves: a folder NAME.ckpt with a distributed checkpoint, and then meta.pt.

#include "checkpoint/frameworks/framework.h"

namespace ckptfs::checkpoint {
namespace {

constexpr std::string_view kLightningMeta = "meta.pt";

std::string check_lightning(const Folder& tag, const Folder* previous) {
  const bool is_lightnings = tag.name().ends_with(".ckpt") && tag.has(".metadata") &&
                             (previous == nullptr || previous->has(kLightningMeta));
  return is_lightnings && !tag.has(kLightningMeta) ? not_reached(kLightningMeta, "Lightning") : "";
}

}  // namespace

extern const Framework kLightning{.why_save_did_not_end = check_lightning};

}  // namespace ckptfs::checkpoint

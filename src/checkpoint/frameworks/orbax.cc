// Orbax, which JAX trainers save with.

#include <nlohmann/json.hpp>

#include "checkpoint/frameworks/framework.h"
#include "checkpoint/names.h"

namespace ckptfs::checkpoint {
namespace {

constexpr std::string_view kOrbaxMetadata = "_CHECKPOINT_METADATA";
constexpr std::string_view kOrbaxTree = "_METADATA";
constexpr std::string_view kOrbaxManifest = "manifest.ocdbt";

std::string check_orbax(const Folder& folder) {
  if (!folder.has(kOrbaxMetadata) || folder.has("commit_success.txt")) return "";
  // Before 0.12.3, a local save had only this stamp.
  const nlohmann::json metadata = parse_python_json(folder.read_text(kOrbaxMetadata));
  const auto stamp = metadata.find("commit_timestamp_nsecs");
  return stamp != metadata.end() && stamp->is_number() ? "" : "Orbax has not committed it";
}

std::string why_orbax_cannot_be_joined(const Folder& folder) {
  const bool is_orbax = folder.has_file(kOrbaxMetadata) || folder.has_file(kOrbaxManifest);
  return is_orbax ? "it is an Orbax checkpoint, whose shards cannot be joined" : "";
}

}  // namespace

extern const Framework kOrbax{
    .is_metadata =
        [](Name name) {
          return name == kOrbaxMetadata || name == kOrbaxTree || name == kOrbaxManifest;
        },
    .is_state = [](Name name) { return name == kOrbaxManifest; },
    .stands_for_weights = [](Name name) { return name == kOrbaxTree; },
    .has_layout = [](const Folder& in) { return in.has(kOrbaxMetadata) || in.has(kOrbaxTree); },
    .has_end_marker = [](const Folder& tag) { return tag.has(kOrbaxMetadata); },
    .why_shards_are_missing = check_orbax,
    .why_not_joinable = why_orbax_cannot_be_joined,
};

}  // namespace ckptfs::checkpoint

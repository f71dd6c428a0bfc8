// verl: folders named global_step_100, with rank files in actor and critic, then data.pt, and then
// a tracker beside them. rank_files.cc knows the files of the ranks.

#include <fmt/core.h>
#include "checkpoint/frameworks/framework.h"
#include "checkpoint/names.h"

namespace ckptfs::checkpoint {
namespace {

std::string check_verl(const Folder& tag, const Folder* /*previous*/) {
  const auto step = number_between("global_step_", tag.name());
  if (!step) return "";
  if (const auto reached = tracked_iteration(tag); reached && *step > *reached) {
    return fmt::format("verl's tracker is still at {}", *reached);
  }
  return tag.has("actor") && !tag.has("data.pt") ? not_reached("data.pt", "verl") : "";
}

}  // namespace

extern const Framework kVerl{
    .is_tag =
        [](const Folder& in) {
          return number_between("global_step_", in.name()) && in.has("actor");
        },
    .why_save_did_not_end = check_verl,
};

}  // namespace ckptfs::checkpoint

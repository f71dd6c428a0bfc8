// Paddle's loose files. distributed.cc has its sharded saves.

#include "base/text.h"
#include "checkpoint/completeness.h"
#include "checkpoint/frameworks/framework.h"

namespace ckptfs::checkpoint {
namespace {

std::string check_paddle_optimizer(Tree& tree, const std::string& path) {
  const Name name = base_name(path);
  if (!name.ends_with(".pdparams")) return "";
  return why_file_beside_is_incomplete(tree, path,
                                       std::string(name.substr(0, name.rfind('.'))) + ".pdopt");
}

}  // namespace

extern const Framework kPaddle{.why_other_files_fall_short = check_paddle_optimizer};

}  // namespace ckptfs::checkpoint

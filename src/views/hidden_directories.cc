#include "views/hidden_directories.h"

namespace ckptfs {

std::shared_ptr<const VirtualNode> open_hidden_directory(Tree& tree, Ino directory,
                                                         std::string_view name) {
  if (name == kHistoryName) return open_history_directory(tree, directory);
  return name == kParamsName ? open_params_directory(tree, directory)
                             : open_views_directory(tree, directory);
}

}  // namespace ckptfs

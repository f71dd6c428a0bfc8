#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "vfs/virtual/params_directory.h"
#include "vfs/virtual/views_directory.h"
#include "vfs/virtual_node.h"

namespace ckptfs {
namespace {

struct HiddenDirectory {
  std::string_view name;
  std::shared_ptr<const VirtualNode> (*open)(Tree& tree, Ino directory);
};

constexpr std::array kHiddenDirectories{
    HiddenDirectory{".params", open_params_directory},
    HiddenDirectory{".views", open_views_directory},
};

const HiddenDirectory* find_hidden_directory(std::string_view name) {
  const auto found = std::ranges::find(kHiddenDirectories, name, &HiddenDirectory::name);
  return found == kHiddenDirectories.end() ? nullptr : &*found;
}

}  // namespace

bool is_hidden_name(std::string_view name) {
  return find_hidden_directory(name) != nullptr;
}

std::shared_ptr<const VirtualNode> open_hidden_directory(Tree& tree, Ino directory,
                                                         std::string_view name) {
  const HiddenDirectory* hidden = find_hidden_directory(name);
  if (hidden == nullptr) fail(ENOENT, "there is no hidden folder named {}", printable(name));
  return hidden->open(tree, directory);
}

}  // namespace ckptfs

#pragma once

#include <sys/stat.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "store/file_view.h"
#include "store/inode.h"
#include "store/read_ahead.h"

namespace ckptfs {

class Tree;

// A read-only file or folder that is computed from stored files. Thread-safe. A file holds the
// versions that it is made from, so its bytes do not change. It must not outlive its tree.
class VirtualNode {
 public:
  struct Child {
    std::string name;
    uint32_t type = S_IFREG;  // 0 if only a lookup can tell
  };

  virtual ~VirtualNode() = default;

  virtual bool is_directory() const = 0;
  // The stored file or folder that lends this node its owner, read permissions and times.
  virtual Ino source() const = 0;
  // For a node that shows a deleted file, folder or link: the attributes that it takes instead.
  virtual const Inode* original() const { return nullptr; }
  // Together with the node's path, this decides its inode number: it must change with the bytes.
  virtual uint64_t version() const = 0;

  // Folders only. child() returns null for a name that is not there.
  virtual std::vector<Child> list() const { return {}; }
  virtual std::shared_ptr<const VirtualNode> child(std::string_view /*name*/) const {
    return nullptr;
  }

  // Files only. read() stops at the end of the file.
  virtual uint64_t size() const { return 0; }
  virtual Slices read(uint64_t /*offset*/, uint64_t /*size*/) const { return {}; }
  // In place of those two, for a file that is not computed. Only the result holds the bytes.
  virtual std::shared_ptr<const FileView> stored_bytes() const { return nullptr; }
};

// The bytes of a file that has none.
std::shared_ptr<const FileView> empty_view();

inline constexpr std::string_view kParamsName = ".params";
inline constexpr std::string_view kViewsName = ".views";
// Unlike those two it is not reserved: a real entry of this name wins. See also vfs/unlisted.h.
inline constexpr std::string_view kHistoryName = ".history";

// Whether every stored folder answers to `name` without listing it.
inline bool is_hidden_name(std::string_view name) {
  return name == kParamsName || name == kViewsName;
}

// Gives the hidden folder `name` of a stored folder. It reads no file until it is used. Null for a
// .history that has nothing to show.
using OpenHiddenDirectory = std::shared_ptr<const VirtualNode> (*)(Tree& tree, Ino directory,
                                                                   std::string_view name);

}  // namespace ckptfs

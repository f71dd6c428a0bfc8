#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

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
    bool is_directory = false;
  };

  virtual ~VirtualNode() = default;

  virtual bool is_directory() const = 0;
  // The stored file or folder that lends this node its owner, read permissions and times.
  virtual Ino source() const = 0;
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
};

// Whether every stored folder answers to `name` without listing it.
bool is_hidden_name(std::string_view name);

// The hidden folder `name` of a stored folder. It reads nothing until it is used.
std::shared_ptr<const VirtualNode> open_hidden_directory(Tree& tree, Ino directory,
                                                         std::string_view name);

}  // namespace ckptfs

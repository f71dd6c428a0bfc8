#pragma once

#include "vfs/tree.h"

namespace ckptfs::ops {

// A file that appears whole or not at all: destruction before publish() removes it. Not
// thread-safe.
class NewFile {
 public:
  // An absolute path is on the machine, any other in the tree. Throws EEXIST if it exists.
  static std::unique_ptr<NewFile> create(Tree& tree, const std::string& path);
  virtual ~NewFile() = default;

  virtual void write(uint64_t offset, ByteView bytes) = 0;
  // Durably gives it its name.
  virtual void publish(const Progress& progress) = 0;
};

}  // namespace ckptfs::ops

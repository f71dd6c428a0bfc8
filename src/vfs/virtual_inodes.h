#pragma once

#include <deque>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "vfs/virtual_node.h"

namespace ckptfs {

// Numbers the virtual nodes. A node holds stored files, so it is kept only while it is retained;
// otherwise just its name is remembered, for a while, and it is made again on demand. Thread-safe.
class VirtualInodes {
 public:
  explicit VirtualInodes(Tree& tree) : tree_(tree) {}

  // `directory` is virtual, or `name` is a hidden name.
  std::optional<Inode> lookup(Ino directory, std::string_view name, bool retain);
  std::vector<DirectoryEntry> list(Ino directory);
  std::shared_ptr<const VirtualNode> node(Ino ino);
  Inode attributes(Ino ino) { return entry(ino).attributes; }
  Ino parent_of(Ino ino) { return entry(ino).parent; }

  void retain(Ino ino);
  void release(Ino ino, uint64_t references);
  // Drops all nodes, for when stored files change. The kernel retains names for as long as it has
  // memory, which must not keep a deleted file's space.
  void let_go();

 private:
  struct Entry {
    Ino parent = 0;
    std::string name;
    Inode attributes;
    uint64_t references = 0;
  };

  Entry entry(Ino ino);
  std::shared_ptr<const VirtualNode> make(Ino directory, std::string_view name);

  Tree& tree_;
  std::mutex mutex_;
  std::unordered_map<Ino, Entry> entries_;
  std::unordered_map<Ino, std::shared_ptr<const VirtualNode>> nodes_;  // of retained entries
  std::deque<Ino> unretained_;                                         // oldest first
};

}  // namespace ckptfs

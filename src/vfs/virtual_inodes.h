#pragma once

#include <deque>
#include <optional>
#include <unordered_map>

#include "base/mutex.h"
#include "vfs/virtual_node.h"

namespace ckptfs {

// Numbers the virtual nodes. A node holds stored files, so it is kept only while it is retained;
// otherwise just its name is remembered, for a while, and it is made again on demand. Thread-safe.
class VirtualInodes {
 public:
  VirtualInodes(Tree& tree, OpenHiddenDirectory open_hidden)
      : tree_(tree), open_hidden_(open_hidden) {}

  // `directory` is virtual or a .history with kept weights, or `name` is a hidden name or .history.
  std::optional<Inode> lookup(Ino directory, std::string_view name, bool retain);
  std::vector<DirectoryEntry> list(Ino directory);
  // A file's node, which holds its bytes.
  std::shared_ptr<const VirtualNode> open(Ino ino);
  // Throws EINVAL for a file that is computed.
  std::shared_ptr<const FileView> view(Ino ino);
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
  std::shared_ptr<const VirtualNode> node(Ino ino);
  std::shared_ptr<const VirtualNode> folder(Ino directory);
  std::shared_ptr<const VirtualNode> make(Ino directory, std::string_view name);

  Tree& tree_;
  const OpenHiddenDirectory open_hidden_;
  Mutex mutex_;
  std::unordered_map<Ino, Entry> entries_ GUARDED_BY(mutex_);
  // Those of retained entries.
  std::unordered_map<Ino, std::shared_ptr<const VirtualNode>> nodes_ GUARDED_BY(mutex_);
  std::deque<Ino> unretained_ GUARDED_BY(mutex_);  // oldest first
};

}  // namespace ckptfs

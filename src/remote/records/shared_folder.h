#pragma once

#include <unordered_map>

#include "remote/records/operation.h"

namespace ckptfs::remote {

// A path that two nodes wrote without seeing each other's version.
struct Conflict {
  std::string path;
  std::vector<std::string> others;  // where the versions that were saved earlier can be read
};

// The elements of a map by path that lie below `folder`, at any depth.
template <typename Map>
auto entries_below(Map& map, const std::string& folder) {
  struct Entries {
    decltype(map.begin()) first, last;
    auto begin() const { return first; }
    auto end() const { return last; }
  };
  if (folder.empty()) return Entries{map.begin(), map.end()};
  // '0' is the character after '/'.
  return Entries{map.lower_bound(folder + "/"), map.lower_bound(folder + "0")};
}

// What one folder would hold if every node had done its operations there, in order of time. Nodes
// that have the same operations therefore agree, in whatever order they heard of them.
//
// A node may have acted on an old view. So a put makes its parents, an `rm -r` takes all that is
// below its path, and a folder that is renamed onto another joins it.
//
// Immutable. It points to the operations that it was given.
class SharedFolder {
 public:
  struct Node {
    const Operation* op = nullptr;  // null for a folder that was made only as a parent
    // For a folder, the puts of all the nodes that made it. For a file, its rivals in a conflict.
    std::vector<const Operation*> others;
    Time born = 0;
    Time mtime = 0;

    bool is_folder() const { return op == nullptr || op->kind == Operation::Kind::folder; }
  };

  enum class State : uint8_t { live, removed, overwritten, outrun, set_aside, name_change };

  // Where an operation's work lies now, with later renames taken into account.
  struct Fate {
    const Operation* op = nullptr;
    std::string path;
    State state = State::live;
    Time since = 0;
    uint64_t ended_by = 0;  // a writer
    int moves = 0;
  };

  using Nodes = std::map<std::string, Node, std::less<>>;

  explicit SharedFolder(std::vector<const Operation*> operations);

  const Nodes& nodes() const { return nodes_; }
  const Node* find(std::string_view path) const;
  // The key must be that of one of its operations.
  const Fate& fate_of(uint64_t key) const { return fates_.at(key); }
  std::vector<Conflict> conflicts_under(std::string_view top) const;

  // The names in a folder under which something that has left the listing is kept.
  std::vector<std::string> past_names(const std::string& folder) const;
  // The last thing that left such a path; for a folder, with what was removed together with it.
  // Each folder comes before what it holds, and the paths start with `path`.
  std::vector<Fate> past(const std::string& path) const;
  // The path under which past() has this version.
  static std::string past_path(const Fate& fate);

 private:
  bool is_refused_rmdir(const Operation& op) const;
  void put(const Operation& op);
  void make_parents(const std::string& path, const Operation& op);
  void place(const std::string& path, Node node, const Operation& cause);
  void join_folder(Node& folder, const Operation& op);
  void retire(const std::string& path, const Node& node, State state, const Operation& cause);
  void remove(const std::string& path, State state, const Operation& cause);
  void move(const std::string& from, const std::string& to, const Operation& cause);

  Nodes nodes_;
  std::multimap<std::string, Fate, std::less<>> past_;  // paths are filled in at the end
  std::unordered_map<uint64_t, Fate> fates_;
};

// The path that one like "run/.history/step-1" stands for. Any other is returned as it is.
std::string without_history(const std::string& path);

}  // namespace ckptfs::remote

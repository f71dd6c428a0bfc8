#pragma once

#include <string>

#include "store/inode.h"

namespace ckptfs {

// One change of the tree, as the index keeps it for remotes. Replaying a store's entries in order
// of time gives its tree. Paths are as they were then.
struct FeedEntry {
  // The numbers of both enums are part of the store format.
  enum class Kind : uint8_t { put = 0, remove = 1, rename = 2, exchange = 3 };
  enum class Start : uint8_t { fresh = 0, appended = 1, overwritten = 2 };

  uint64_t key = 0;  // random, and the same on every node
  Kind kind = Kind::put;
  Time time = 0;  // never goes back, whatever the clock does
  std::string path;
  std::string target;  // the new path of a rename
  bool is_folder = false;
  uint64_t source = 0;  // the remote that the change came from, or 0

  // A put stands for one version of a file, a folder or a link under one name. It lasts as long as
  // the inode that holds that version, which may be in the history.
  Ino ino = 0;
  Start start = Start::fresh;
  Time saved = 0;       // when its bytes last changed
  Time revised = 0;     // when its bytes or attributes did
  uint64_t base = 0;    // the key of another node's version that this one knowingly replaced
  uint64_t holder = 0;  // the last remote that was seen to have it
};

// A remote that the store has pushed to, pulled from or shown.
struct KnownRemote {
  uint64_t id = 0;
  std::string url;
  Time sent_until = 0;  // it has every removal and rename up to this time
};

// Commands build new tags under such names. The feed hears of a draft only when it is renamed.
inline constexpr std::string_view kDraftPrefix = ".ckptfs-draft-";

inline bool is_draft_name(std::string_view name) {
  return name.starts_with(kDraftPrefix);
}

inline bool is_in_draft(std::string_view path) {
  return is_draft_name(path) || path.find("/" + std::string(kDraftPrefix)) != path.npos;
}

}  // namespace ckptfs

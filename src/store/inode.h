#pragma once

#include <string>

#include "base/os.h"

namespace ckptfs {

// Stable for the life of a store and never reused.
using Ino = uint64_t;
inline constexpr Ino kRootIno = 1;

// Names one version of a file's bytes; 0 stands for the empty file.
using ContentId = uint64_t;

struct Inode {
  Ino ino = 0;
  uint32_t mode = 0;  // type and permissions, as in stat
  uint32_t uid = 0;
  uint32_t gid = 0;
  uint32_t links = 0;
  uint64_t size = 0;
  uint64_t device = 0;
  Time atime = 0;
  Time mtime = 0;
  Time ctime = 0;
  ContentId content = 0;
  std::string target;   // of a symbolic link
  bool frozen = false;  // part of a snapshot, so nothing about it may change
};

struct DirectoryEntry {
  std::string name;
  Ino ino = 0;
  uint32_t mode = 0;  // only the type bits are sure to be set
};

}  // namespace ckptfs

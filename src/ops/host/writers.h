#pragma once

#include <map>
#include <optional>
#include <string>

namespace ckptfs::ops {

// Finds out whether programs on this machine have a file open for writing. It cannot see those on
// other machines. For one thread, and for one look at the files.
class WriterSearch {
 public:
  // "process 123", or "a program" for one that is hidden from this one; or "".
  std::string writer_of(const std::string& path);

 private:
  using FileId = std::pair<uint64_t, uint64_t>;  // device and inode

  static std::map<FileId, std::string> visible_writers();

  std::optional<std::map<FileId, std::string>> processes_;
};

}  // namespace ckptfs::ops

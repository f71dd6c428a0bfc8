#pragma once

#include <unordered_map>

#include "vfs/tree.h"

namespace ckptfs {

// A file that the kernel knows by a number, and will read and write in place of this process. It
// must not outlive the connection.
class BackingFile {
 public:
  BackingFile(int connection, int file);
  BackingFile(const BackingFile&) = delete;
  BackingFile& operator=(const BackingFile&) = delete;
  ~BackingFile();

  int32_t id() const { return id_; }

 private:
  int connection_;
  int32_t id_;
};

// FUSE passthrough for one mount. Thread-safe once start() has returned.
class Passthrough {
 public:
  // Returns why it cannot be used, or "".
  std::string start(Store& store, int connection);
  bool is_on() const { return connection_ >= 0; }

  // Whether a file that is opened so is likely to gain by it. A wrong guess costs only time.
  static bool suits(std::string_view name, uint32_t mode, int flags);
  // All handles of an inode get the same one, as the kernel requires.
  std::shared_ptr<const BackingFile> backing_for(Ino ino, int file);

 private:
  int connection_ = -1;
  Guarded<std::unordered_map<Ino, std::weak_ptr<const BackingFile>>> backings_;
};

}  // namespace ckptfs

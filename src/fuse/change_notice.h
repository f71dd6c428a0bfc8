#pragma once

#include <string>
#include <vector>

#include "fuse/session.h"

namespace ckptfs {

// Lets work change a mounted tree behind the kernel's back. It notes what lies at, above and below
// some paths, and on destruction tells the kernel what is no longer so. New names need no notice,
// since misses are never cached. Never use one while answering a request.
class ChangeNotice {
 public:
  ChangeNotice(Session& session, Tree& tree, const std::vector<std::string>& paths);
  ChangeNotice(const ChangeNotice&) = delete;
  ChangeNotice& operator=(const ChangeNotice&) = delete;
  ~ChangeNotice();

 private:
  struct Name {
    Ino directory = 0;
    std::string name;
    Ino ino = 0;
  };

  std::vector<Name> names_of(const std::string& path) const;
  void announce() const;

  Session& session_;
  Tree& tree_;
  const std::vector<std::string> paths_;
  std::vector<Name> before_;
};

}  // namespace ckptfs

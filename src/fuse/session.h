#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "vfs/tree.h"

struct fuse_session;

namespace ckptfs {

struct MountState;

struct MountOptions {
  std::string store;        // absolute; the mount table shows it, and commands find it there
  std::string mount_point;  // absolute
  bool read_only = false;
  bool allow_other = false;
};

// Throws, with what to do, unless this user can open /dev/fuse.
void check_fuse_device();

// Serves a tree at a mount point, on threads of its own, from construction to destruction. It
// takes SIGUSR1 for its own use. Thread-safe. It must not outlive its tree.
class Session {
 public:
  // `on_end` is called from another thread once serving has ended, as after an unmount.
  Session(Tree& tree, const MountOptions& options, std::function<void()> on_end);
  // Unmounts even if the mount is in use.
  ~Session();

  // Returns once the tree has heard of the close() calls that have returned.
  void wait_for_closes();

  // Tell the kernel of changes that did not pass through it. They may wait for requests to be
  // answered, so hold no lock of the tree, and let them finish before destroying the session.
  void name_changed(Ino directory, const std::string& name);
  void inode_changed(Ino ino, bool bytes_too);

 private:
  void serve(const std::function<void()>& on_end);

  std::unique_ptr<MountState> state_;
  std::unique_ptr<fuse_session, void (*)(fuse_session*)> session_;
  std::atomic<bool> ended_ = false;
  std::thread loop_;
};

}  // namespace ckptfs

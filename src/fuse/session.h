#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "vfs/tree.h"

struct fuse_session;

namespace ckptfs {

struct MountState;
class Notifier;

struct MountOptions {
  std::string store;        // absolute; the mount table shows it, and commands find it there
  std::string mount_point;  // absolute
  bool read_only = false;
  bool allow_other = false;
  bool passthrough = true;  // where the kernel allows it
};

// Throws, with what to do, unless this user can open /dev/fuse.
void check_fuse_device();

// Serves a tree at a mount point, on threads of its own, from construction to destruction. It
// takes SIGUSR1 for its own use. Thread-safe. It must not outlive its tree.
class Session {
 public:
  // `on_end` is called from another thread once serving has ended, as after an unmount.
  Session(Tree& tree, const MountOptions& options, std::function<void()> on_end);
  // Unmounts, unless keep_mount_point() has been called.
  ~Session();

  // Whether nothing is mounted any more. It is still served until the kernel has let go.
  bool try_to_unmount();
  // Has the end of serving leave a dead mount, which gives errors. A job that found the bare folder
  // would save there, outside the store.
  void keep_mount_point() { keeps_mount_point_ = true; }
  // When a file or folder was last open, which is now while one is.
  std::chrono::steady_clock::time_point last_in_use();

  // Returns once the tree has heard of the close() calls that have returned.
  void wait_for_closes();

  // Returns once the kernel has heard of all changes that did not pass through it.
  void wait_for_notices();

 private:
  void serve(const std::function<void()>& on_end);

  std::unique_ptr<MountState> state_;
  std::unique_ptr<fuse_session, void (*)(fuse_session*)> session_;
  const std::string mount_point_;
  std::string device_;
  std::atomic<bool> ended_ = false;
  std::atomic<bool> keeps_mount_point_ = false;
  std::thread loop_;
  std::unique_ptr<Notifier> notifier_;
};

}  // namespace ckptfs

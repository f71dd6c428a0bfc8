#pragma once

// What the request handlers share. Only this folder sees libfuse.

#define FUSE_USE_VERSION 312
#include <fuse_lowlevel.h>

#include "fuse/cache_filler.h"
#include "fuse/notifier.h"
#include "vfs/tree.h"

namespace ckptfs {

// What the kernel has agreed to.
struct Handshake {
  bool maps_direct_files = false;
  bool passes_through = false;  // and leaves it to us to clear setuid bits
};

// The user data of a libfuse session.
struct MountState {
  explicit MountState(Tree& mounted) : tree(mounted) {}

  Tree& tree;
  Passthrough passthrough;
  KernelFiles files;
  CacheFiller filler;
  Handshake agreed;  // set before any other thread serves requests
};

// Each fills in the handlers of one source file.
void add_name_requests(fuse_lowlevel_ops& operations);
void add_file_requests(fuse_lowlevel_ops& operations);
void add_copy_requests(fuse_lowlevel_ops& operations);
void add_xattr_requests(fuse_lowlevel_ops& operations);

// Answers the kernel's first request on the calling thread.
Handshake shake_hands(fuse_session* session, bool wants_passthrough);
// That reply must be the calling thread's, to an open or a create.
void add_backing_to_next_reply(const BackingFile& backing);

// Call only inside a catch block. Logs what the caller cannot tell from the errno.
int errno_for_current_exception(const char* action, Ino ino) noexcept;

inline MountState& state_of(fuse_req_t request) {
  Notifier::ignore_this_thread();
  return *static_cast<MountState*>(fuse_req_userdata(request));
}

inline KernelFiles::Entry& opened(const fuse_file_info* file) {
  return *std::bit_cast<KernelFiles::Entry*>(static_cast<uintptr_t>(file->fh));
}

// Runs `handler`, which must reply as the last thing that can throw, and replies for it if it does.
template <typename Handler>
void answer(fuse_req_t request, const char* action, Ino ino, const Handler& handler) {
  try {
    handler(state_of(request));
  } catch (const std::exception&) {
    fuse_reply_err(request, errno_for_current_exception(action, ino));
  }
}

// For where no error can be replied.
void release_references(MountState& state, Ino ino, uint64_t references) noexcept;

// How long the kernel may trust a name or attributes.
double cache_seconds(Ino ino);
struct stat stat_of(const Inode& inode);
fuse_entry_param entry_of(const Inode& inode);

// The mode that is left after a write or a change of owner.
uint32_t without_setuid(uint32_t mode);
// Makes a node that belongs to the caller, in the folder's group if the folder is setgid.
Inode make_for_caller(fuse_req_t request, Ino directory, const char* name, Inode node);

}  // namespace ckptfs

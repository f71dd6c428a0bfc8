#include "fuse/request.h"

#include "base/error.h"
#include "base/log.h"
#include "base/timespec.h"

namespace ckptfs {
namespace {

// Every change passes through the kernel or is announced to it, so its caches stay right.
constexpr double kDaySeconds = 24 * 60 * 60;
// stdio and Python size their buffers by this. More would inflate their small reads.
constexpr blksize_t kPreferredIoBytes = 128 * kKiB;

void log_failure(const char* action, Ino ino, const std::exception& error) {
  log_error(fmt::format("cannot {} inode {}: {}", action, ino, error.what()));
}

}  // namespace

int errno_for_current_exception(const char* action, Ino ino) noexcept {
  try {
    throw;
  } catch (const Error& error) {
    // ENOSYS would make the kernel skip this kind of request from now on, fsync included.
    const bool is_io = error.is_damage() || error.code() == EIO || error.code() == ENOSYS ||
                       error.code() == EREMOTEIO;
    if (!is_io && error.code() > 0) return error.code();
    log_failure(action, ino, error);
  } catch (const std::bad_alloc&) {
    return ENOMEM;
  } catch (const std::exception& error) {
    log_failure(action, ino, error);
  }
  return EIO;
}

void release_references(MountState& state, Ino ino, uint64_t references) noexcept {
  try {
    state.tree.release(ino, references);
  } catch (const std::exception& error) {
    log_failure("forget", ino, error);
  }
}

double cache_seconds(Ino ino) {
  return Tree::is_virtual(ino) ? 0 : kDaySeconds;
}

struct stat stat_of(const Inode& inode) {
  struct stat status{};
  status.st_ino = inode.ino;
  status.st_mode = inode.mode;
  status.st_nlink = inode.links;
  status.st_uid = inode.uid;
  status.st_gid = inode.gid;
  status.st_rdev = inode.device;
  status.st_size = static_cast<off_t>(inode.size);
  status.st_blksize = kPreferredIoBytes;
  // The logical size: cp and tar take a file with fewer blocks to have holes.
  status.st_blocks = static_cast<blkcnt_t>(divide_up(inode.size, S_BLKSIZE));
  status.st_atim = timespec_of(inode.atime);
  status.st_mtim = timespec_of(inode.mtime);
  status.st_ctim = timespec_of(inode.ctime);
  return status;
}

fuse_entry_param entry_of(const Inode& inode) {
  fuse_entry_param entry{};
  entry.ino = inode.ino;
  entry.attr = stat_of(inode);
  entry.attr_timeout = entry.entry_timeout = cache_seconds(inode.ino);
  return entry;
}

uint32_t without_setuid(uint32_t mode) {
  return S_ISDIR(mode) ? mode : mode & ~(S_ISUID | ((mode & S_IXGRP) != 0 ? S_ISGID : 0));
}

Inode make_for_caller(fuse_req_t request, Ino directory, const char* name, Inode node) {
  Tree& tree = state_of(request).tree;
  const Inode parent = tree.attributes(directory);
  const bool inherits = (parent.mode & S_ISGID) != 0;
  node.uid = fuse_req_ctx(request)->uid;
  node.gid = inherits ? parent.gid : fuse_req_ctx(request)->gid;
  if (inherits && S_ISDIR(node.mode)) node.mode |= S_ISGID;
  return tree.make(directory, name, node);
}

}  // namespace ckptfs

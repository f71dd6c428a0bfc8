// Requests about names and attributes.

#include <climits>

#include "base/timespec.h"
#include "fuse/request.h"

namespace ckptfs {
namespace {

// Hands the kernel one reference to an inode that is already retained for it.
void reply_retained(fuse_req_t request, const Inode& inode) {
  MountState& state = state_of(request);
  const fuse_entry_param entry = entry_of(inode);
  if (fuse_reply_entry(request, &entry) != 0) release_references(state, inode.ino, 1);
}

// The kernel holds the folder's lock, so the new name cannot go before the inode is retained.
void reply_new_name(fuse_req_t request, const Inode& inode) {
  state_of(request).tree.retain(inode.ino);
  reply_retained(request, inode);
}

void reply_attributes(fuse_req_t request, const Inode& inode) {
  const struct stat status = stat_of(inode);
  fuse_reply_attr(request, &status, cache_seconds(inode.ino));
}

// Misses are not cached, so names that commands add show at once.
void on_lookup(fuse_req_t request, fuse_ino_t directory, const char* name) {
  answer(request, "search", directory, [&](MountState& state) {
    if (const auto inode = state.tree.lookup_and_retain(directory, name)) {
      reply_retained(request, *inode);
    } else {
      fuse_reply_err(request, ENOENT);
    }
  });
}

void on_forget(fuse_req_t request, fuse_ino_t ino, uint64_t references) {
  state_of(request).files.forget(ino);
  release_references(state_of(request), ino, references);
  fuse_reply_none(request);
}

void on_getattr(fuse_req_t request, fuse_ino_t ino, fuse_file_info* /*file*/) {
  answer(request, "inspect", ino,
         [&](MountState& state) { reply_attributes(request, state.tree.attributes(ino)); });
}

AttributeChange change_of(const struct stat& wanted, int fields) {
  const auto has = [&](int field) { return (fields & field) != 0; };
  AttributeChange change;
  if (has(FUSE_SET_ATTR_MODE)) change.mode = wanted.st_mode;
  if (has(FUSE_SET_ATTR_UID)) change.uid = wanted.st_uid;
  if (has(FUSE_SET_ATTR_GID)) change.gid = wanted.st_gid;
  if (has(FUSE_SET_ATTR_SIZE)) change.size = wanted.st_size;
  if (has(FUSE_SET_ATTR_ATIME)) change.atime = time_of(wanted.st_atim);
  if (has(FUSE_SET_ATTR_MTIME)) change.mtime = time_of(wanted.st_mtim);
  if (has(FUSE_SET_ATTR_ATIME_NOW)) change.atime = Os::real().now();
  if (has(FUSE_SET_ATTR_MTIME_NOW)) change.mtime = Os::real().now();
  return change;
}

// A write to a setuid file is announced by a request that changes nothing.
bool ends_setuid(fuse_req_t request, int fields) {
  const bool is_root = fuse_req_ctx(request)->uid == 0;
  return (fields & ~FUSE_SET_ATTR_CTIME) == 0 ||
         (fields & (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID)) != 0 ||
         ((fields & FUSE_SET_ATTR_SIZE) != 0 && !is_root);
}

void on_setattr(fuse_req_t request, fuse_ino_t ino, struct stat* wanted, int fields,
                fuse_file_info* file) {
  answer(request, "change", ino, [&](MountState& state) {
    AttributeChange change = change_of(*wanted, fields);
    if (state.agreed.passes_through && ends_setuid(request, fields)) {
      const uint32_t mode = state.tree.attributes(ino).mode;
      const uint32_t wanted_mode = (mode & S_IFMT) | (change.mode.value_or(mode) & ~S_IFMT);
      if (without_setuid(wanted_mode) != wanted_mode) change.mode = without_setuid(wanted_mode);
    }
    if (change.size && file != nullptr && opened(file).writes) {
      opened(file).handle->truncate(*change.size);
      change.size.reset();
    }
    reply_attributes(request, state.tree.change(ino, change));
  });
}

void on_readlink(fuse_req_t request, fuse_ino_t ino) {
  answer(request, "read the link", ino, [&](MountState& state) {
    fuse_reply_readlink(request, state.tree.attributes(ino).target.c_str());
  });
}

void make_and_reply(fuse_req_t request, Ino directory, const char* name, const Inode& node) {
  answer(request, "add a name to", directory, [&](MountState& /*state*/) {
    reply_new_name(request, make_for_caller(request, directory, name, node));
  });
}

void on_mknod(fuse_req_t request, fuse_ino_t directory, const char* name, mode_t mode,
              dev_t device) {
  make_and_reply(request, directory, name, {.mode = mode, .device = device});
}

void on_mkdir(fuse_req_t request, fuse_ino_t directory, const char* name, mode_t mode) {
  make_and_reply(request, directory, name, {.mode = S_IFDIR | mode});
}

void on_symlink(fuse_req_t request, const char* target, fuse_ino_t directory, const char* name) {
  make_and_reply(request, directory, name, {.mode = S_IFLNK | ACCESSPERMS, .target = target});
}

void on_link(fuse_req_t request, fuse_ino_t ino, fuse_ino_t directory, const char* name) {
  answer(request, "link", ino, [&](MountState& state) {
    reply_new_name(request, state.tree.link(ino, directory, name));
  });
}

void on_unlink(fuse_req_t request, fuse_ino_t directory, const char* name) {
  answer(request, "remove a file from", directory, [&](MountState& state) {
    state.tree.unlink(directory, name);
    fuse_reply_err(request, 0);
  });
}

void on_rmdir(fuse_req_t request, fuse_ino_t directory, const char* name) {
  answer(request, "remove a folder from", directory, [&](MountState& state) {
    state.tree.remove_directory(directory, name);
    fuse_reply_err(request, 0);
  });
}

void on_rename(fuse_req_t request, fuse_ino_t from_directory, const char* from_name,
               fuse_ino_t to_directory, const char* to_name, unsigned flags) {
  answer(request, "rename in", from_directory, [&](MountState& state) {
    state.tree.rename(from_directory, from_name, to_directory, to_name, flags);
    fuse_reply_err(request, 0);
  });
}

void on_statfs(fuse_req_t request, fuse_ino_t ino) {
  answer(request, "measure the disk of", ino, [&](MountState& state) {
    constexpr uint64_t kUnit = 4 * kKiB;
    const DiskSpace space = state.tree.store().space();
    struct statvfs status{};
    status.f_bsize = status.f_frsize = kUnit;
    status.f_blocks = space.total / kUnit;
    status.f_bfree = status.f_bavail = space.available / kUnit;
    status.f_files = space.total_files;
    status.f_ffree = status.f_favail = space.available_files;
    status.f_namemax = NAME_MAX;
    fuse_reply_statfs(request, &status);
  });
}

}  // namespace

void add_name_requests(fuse_lowlevel_ops& operations) {
  operations.lookup = on_lookup;
  operations.forget = on_forget;
  operations.getattr = on_getattr;
  operations.setattr = on_setattr;
  operations.readlink = on_readlink;
  operations.mknod = on_mknod;
  operations.mkdir = on_mkdir;
  operations.symlink = on_symlink;
  operations.link = on_link;
  operations.unlink = on_unlink;
  operations.rmdir = on_rmdir;
  operations.rename = on_rename;
  operations.statfs = on_statfs;
}

}  // namespace ckptfs

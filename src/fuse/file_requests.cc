// Requests about open files and folders. Locks have no handlers, so the kernel keeps them.

#include <climits>
#include <future>

#include "base/error.h"
#include "base/text.h"
#include "fuse/request.h"

namespace ckptfs {
namespace {

// Direct writes skip a copy into the page cache, a query for security.capability before each, and
// the splitting of unaligned requests. Kernels that cannot map such a file also fail to drop the
// cached pages that it overwrites. Appends need the cached path's fresh file size, and setuid
// files its clearing of that bit.
bool suits_direct_io(const MountState& state, const Inode& inode, int flags) {
  return state.agreed.maps_direct_files && (flags & O_APPEND) == 0 &&
         (inode.mode & (S_ISUID | S_ISGID)) == 0;
}

// A copy within the mount shares its source's data, which a lent file cannot.
bool wants_loan(MountState& state, const Inode& inode, int flags, pid_t opener) {
  return state.passthrough.is_on() && (inode.size == 0 || (flags & O_TRUNC) != 0) &&
         !state.files.seems_to_copy(opener) &&
         Passthrough::suits(base_name(state.tree.store().read().path_of(inode.ino).value_or("")),
                            inode.mode, flags);
}

KernelFiles::Entry& add_for_kernel(MountState& state, KernelFiles::Entry entry,
                                   fuse_file_info* file) {
  KernelFiles::Entry& added = state.files.add(std::move(entry));
  file->fh = reinterpret_cast<uintptr_t>(&added);
  return added;
}

std::unique_ptr<Handle> open_in_tree(MountState& state, const Inode& inode, int flags) {
  if ((flags & O_TRUNC) == 0 || (flags & O_ACCMODE) == O_RDONLY || inode.size == 0 ||
      Tree::is_virtual(inode.ino)) {
    return state.tree.open(inode.ino, flags);
  }
  try {
    state.files.note_emptying(inode.ino, state.tree.view(inode.ino));
    return state.tree.open(inode.ino, flags);
  } catch (const std::exception&) {
    state.files.note_emptied(inode.ino);
    throw;
  }
}

KernelFiles::Entry& open_for_kernel(fuse_req_t request, Ino ino, fuse_file_info* file) {
  MountState& state = state_of(request);
  KernelFiles::Entry entry{.ino = ino,
                           .writes = (file->flags & O_ACCMODE) != O_RDONLY,
                           .opener = fuse_req_ctx(request)->pid};
  entry.handle = state.filler.reader_behind(*entry.opener, ino);
  if (entry.handle) {
    file->keep_cache = file->noflush = true;
    return add_for_kernel(state, std::move(entry), file);
  }
  const Inode inode = state.tree.attributes(ino);
  file->direct_io = entry.writes && suits_direct_io(state, inode, file->flags);
  const bool lends = entry.writes && wants_loan(state, inode, file->flags, *entry.opener);
  if (!entry.writes && CacheFiller::may_fill(inode.size)) entry.filling.emplace();
  entry.handle = open_in_tree(state, inode, file->flags);
  if ((file->flags & O_TRUNC) != 0 && fuse_req_ctx(request)->uid != 0 &&
      without_setuid(inode.mode) != inode.mode) {
    // From another thread, so that the kernel is told.
    std::async(std::launch::async, [&] {
      state.tree.change(ino, {.mode = without_setuid(inode.mode)});
    }).get();
  }
  if (const int lent = entry.handle->attach_to_kernel(file->flags, lends); lent >= 0) {
    entry.backing = state.passthrough.backing_for(ino, lent);
    // With direct_io, writes come here after all. The staging file alone cannot make them durable.
    file->direct_io = entry.writes && (file->flags & O_DSYNC) != 0;
  }
  if (entry.backing) state.files.note_emptied(ino);
  entry.is_cached = !file->direct_io;
  file->noflush = !entry.writes && !entry.backing && !entry.filling;
  KernelFiles::Entry& added = add_for_kernel(state, std::move(entry), file);
  file->keep_cache = !added.backing && !Tree::is_virtual(ino) && state.files.may_keep_pages(ino);
  return added;
}

void on_open(fuse_req_t request, fuse_ino_t ino, fuse_file_info* file) {
  answer(request, "open", ino, [&](MountState& state) {
    KernelFiles::Entry& entry = open_for_kernel(request, ino, file);
    if (entry.backing) add_backing_to_next_reply(*entry.backing);
    if (fuse_reply_open(request, file) == 0) return;
    if (entry.writes) state.files.note_emptied(ino);
    state.files.remove(entry);
  });
}

void on_create(fuse_req_t request, fuse_ino_t directory, const char* name, mode_t mode,
               fuse_file_info* file) {
  answer(request, "create a file in", directory, [&](MountState& state) {
    const Inode inode = make_for_caller(request, directory, name, {.mode = S_IFREG | mode});
    file->flags &= ~O_TRUNC;  // It would move the new file's mtime past the one in the reply.
    KernelFiles::Entry& entry = open_for_kernel(request, inode.ino, file);
    state.tree.retain(inode.ino);
    const fuse_entry_param made = entry_of(inode);
    if (entry.backing) add_backing_to_next_reply(*entry.backing);
    if (fuse_reply_create(request, &made, file) == 0) return;
    state.files.remove(entry);
    release_references(state, inode.ino, 1);
  });
}

Slices joined(const Slices& slices, size_t size_limit) {
  Buffer buffer(size_limit);
  buffer.resize(copy_slices(slices, buffer.span()));
  return {slice_of(std::move(buffer))};
}

void on_read(fuse_req_t request, fuse_ino_t ino, size_t size, off_t offset, fuse_file_info* file) {
  answer(request, "read", ino, [&](MountState& state) {
    KernelFiles::Entry& entry = opened(file);
    if (entry.filling) {
      const auto begin = static_cast<uint64_t>(offset);
      state.filler.note_read(state.tree, ino, entry.handle, *entry.filling, {begin, begin + size});
    }
    Slices slices = entry.handle->read(offset, size);
    if (slices.empty() && entry.is_cached && (file->flags & O_DIRECT) == 0) {
      // Without old bytes, new ones may have come since that read.
      const auto old = state.files.before_emptying(ino);
      slices = old ? old->read_slices(offset, size, nullptr) : entry.handle->read(offset, size);
    }
    if (slices.size() >= IOV_MAX) slices = joined(slices, size);
    std::vector<iovec> parts;
    parts.reserve(slices.size());
    for (const Slice& slice : slices) {
      parts.push_back({const_cast<uint8_t*>(slice.bytes.data()), slice.bytes.size()});
    }
    if (parts.empty()) parts.push_back({});
    fuse_reply_iov(request, parts.data(), static_cast<int>(parts.size()));
  });
}

void on_write(fuse_req_t request, fuse_ino_t ino, const char* data, size_t size, off_t offset,
              fuse_file_info* file) {
  answer(request, "write", ino, [&](MountState& state) {
    Handle& handle = *opened(file).handle;
    bool has_replied = false;
    const auto reply = [&] {
      if (std::exchange(has_replied, true)) return;
      state.files.note_emptied(ino);
      fuse_reply_write(request, size);
    };
    if ((file->flags & O_DSYNC) != 0) {
      handle.write(offset, bytes_of({data, size}));
      handle.sync();
    } else {
      // The writer then hands over its next bytes while these go to the staging file.
      try {
        handle.write(offset, bytes_of({data, size}), reply);
      } catch (const std::exception&) {
        if (!has_replied) throw;
      }
    }
    reply();
  });
}

// Nothing is reserved, as on other compressing filesystems. Refusing would make glibc's
// posix_fallocate write a byte to every block.
void on_fallocate(fuse_req_t request, fuse_ino_t ino, int mode, off_t offset, off_t length,
                  fuse_file_info* file) {
  answer(request, "extend", ino, [&](MountState& state) {
    if ((mode & ~FALLOC_FL_KEEP_SIZE) != 0) fail(EOPNOTSUPP, "only plain allocation is supported");
    const uint64_t size = state.tree.attributes(ino).size;
    const uint64_t end = offset + length;
    if (end > size + state.tree.store().space().available) fail(ENOSPC, "the disk is too full");
    if (end > size && mode == 0) opened(file).handle->truncate(end);
    fuse_reply_err(request, 0);
  });
}

void on_flush(fuse_req_t request, fuse_ino_t ino, fuse_file_info* file) {
  answer(request, "close", ino, [&](MountState& state) {
    KernelFiles::Entry& entry = opened(file);
    if (entry.writes) {
      state.files.note_emptied(ino);
      state.files.expect_release(entry);
    }
    if (entry.filling) state.filler.cancel(entry.handle.get());
    entry.handle->flush();
    fuse_reply_err(request, 0);
  });
}

void on_fsync(fuse_req_t request, fuse_ino_t ino, int /*data_only*/, fuse_file_info* file) {
  answer(request, "sync", ino, [&](MountState& /*state*/) {
    opened(file).handle->sync();
    fuse_reply_err(request, 0);
  });
}

void on_release(fuse_req_t request, fuse_ino_t ino, fuse_file_info* file) {
  answer(request, "release", ino, [&](MountState& state) {
    KernelFiles::Entry& entry = opened(file);
    if (entry.filling) state.filler.cancel(entry.handle.get());
    state.files.remove(entry);
    fuse_reply_err(request, 0);
  });
}

// isatty() asks this of every file that Python opens.
void on_ioctl(fuse_req_t request, fuse_ino_t /*ino*/, unsigned /*command*/, void* /*argument*/,
              fuse_file_info* /*file*/, unsigned /*flags*/, const void* /*in*/, size_t /*in_size*/,
              size_t /*out_size*/) {
  fuse_reply_err(request, ENOTTY);
}

void on_opendir(fuse_req_t request, fuse_ino_t ino, fuse_file_info* file) {
  answer(request, "open", ino, [&](MountState& state) {
    KernelFiles::Entry& entry = add_for_kernel(state, {.ino = ino}, file);
    if (fuse_reply_open(request, file) != 0) state.files.remove(entry);
  });
}

std::vector<DirectoryEntry> listing_with_dots(Tree& tree, Ino directory) {
  std::vector<DirectoryEntry> listing = tree.list_for_programs(directory);
  listing.insert(listing.begin(),
                 {{".", directory, S_IFDIR}, {"..", tree.parent_of(directory), S_IFDIR}});
  return listing;
}

// One pass reads one snapshot, so that removing entries on the way skips none.
void on_readdir(fuse_req_t request, fuse_ino_t ino, size_t size, off_t offset,
                fuse_file_info* file) {
  answer(request, "list", ino, [&](MountState& state) {
    std::vector<DirectoryEntry>& listing = opened(file).listing;
    if (offset == 0 || listing.empty()) listing = listing_with_dots(state.tree, ino);
    std::vector<char> reply(size);
    size_t used = 0;
    for (size_t i = offset; i < listing.size(); ++i) {
      struct stat status{};
      status.st_ino = listing[i].ino;
      status.st_mode = listing[i].mode;
      const size_t needed =
          fuse_add_direntry(request, reply.data() + used, size - used, listing[i].name.c_str(),
                            &status, static_cast<off_t>(i + 1));
      if (needed > size - used) break;
      used += needed;
    }
    fuse_reply_buf(request, reply.data(), used);
  });
}

void on_fsyncdir(fuse_req_t request, fuse_ino_t ino, int /*data_only*/, fuse_file_info* /*file*/) {
  answer(request, "sync", ino, [&](MountState& state) {
    state.tree.sync_names();
    fuse_reply_err(request, 0);
  });
}

}  // namespace

void add_file_requests(fuse_lowlevel_ops& operations) {
  operations.open = on_open;
  operations.create = on_create;
  operations.read = on_read;
  operations.write = on_write;
  operations.fallocate = on_fallocate;
  operations.flush = on_flush;
  operations.fsync = on_fsync;
  operations.release = on_release;
  operations.ioctl = on_ioctl;
  operations.opendir = on_opendir;
  operations.readdir = on_readdir;
  operations.fsyncdir = on_fsyncdir;
  operations.releasedir = on_release;
}

}  // namespace ckptfs

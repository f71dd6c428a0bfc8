// copy_file_range(), which is how `cp` copies inside the mount.

#include <algorithm>

#include "fuse/request.h"

namespace ckptfs {
namespace {

// The reply counts bytes in 32 bits. Callers ask again for the rest.
constexpr uint64_t kLongestCopyReply = 2 * kGiB - kMiB;

void on_copy_file_range(fuse_req_t request, fuse_ino_t /*source_ino*/, off_t from,
                        fuse_file_info* source, fuse_ino_t ino, off_t to, fuse_file_info* file,
                        size_t size, int /*flags*/) {
  answer(request, "copy into", ino, [&](MountState& /*state*/) {
    const uint64_t most = std::min<uint64_t>(size, kLongestCopyReply);
    fuse_reply_write(request,
                     opened(file).handle->copy_from(*opened(source).handle, from, to, most));
  });
}

}  // namespace

void add_copy_requests(fuse_lowlevel_ops& operations) {
  operations.copy_file_range = on_copy_file_range;
}

}  // namespace ckptfs

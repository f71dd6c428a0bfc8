#include "store/index/spare_room.h"

#include "store/options.h"

namespace ckptfs {
namespace {

uint64_t spare_room(Os& os, const std::string& path) {
  const uint64_t usage = os.disk_usage(path);
  return usage - std::min(usage, os.open(path, Os::Open::read)->size());
}

}  // namespace

bool keep_spare_room(Os& os, const std::string& path, uint64_t bytes) {
  // Filesystems round up, and count their own records of the file.
  constexpr uint64_t kSlack = 8 * kKiB;
  if (!os.exists(path)) return false;
  const uint64_t spare = spare_room(os, path);
  if (spare >= bytes && spare <= bytes + bytes / 4 + kSlack) return true;
  const DiskSpace space = os.space(path);
  const auto file = os.open(path, Os::Open::write);
  if (spare >= bytes) {
    if (is_nearly_full(space)) return true;
    file->truncate(file->size());
  } else if (space.available < 4 * (bytes - spare)) {
    return false;
  }
  file->reserve(file->size(), bytes);
  // ZFS claims success and sets nothing aside.
  return spare_room(os, path) >= bytes;
}

}  // namespace ckptfs

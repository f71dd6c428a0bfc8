#include "store/contents/lent_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "base/error.h"
#include "base/timespec.h"

namespace ckptfs {
namespace {

constexpr uint64_t kPageBytes = 4 * kKiB;

}  // namespace

std::string LentFile::obstacle(const StoreFolder& folder,
                               const std::function<std::string(int)>& accept) {
  Os& os = folder.os();
  const std::string path = folder.path() + "/trial";
  const std::shared_ptr<void> cleanup(nullptr, [&](void*) { unlink(path.c_str()); });
  std::unique_ptr<File> writer = os.open(path, Os::Open::replace);
  const std::unique_ptr<File> reader = os.open(path, Os::Open::read);
  if (std::string refusal = accept(reader->descriptor()); !refusal.empty()) return refusal;
  const LentFile lent(*reader);
  const bool sees_writer = lent.users() == Users::writers;
  writer->write(0, bytes_of("x"));
  writer->truncate(4 * kPageBytes);
  writer.reset();
  if (!sees_writer || lent.users() != Users::none) return "the store's filesystem has no leases";
  if (lseek(reader->descriptor(), 0, SEEK_HOLE) > static_cast<off_t>(kPageBytes)) {
    return "the store's filesystem does not show small holes";
  }
  return "";
}

LentFile::Stamp LentFile::stamp() const {
  struct stat status{};
  if (fstat(file_.descriptor(), &status) != 0) fail_errno("inspect", file_.path());
  return {static_cast<uint64_t>(status.st_size),
          static_cast<uint64_t>(status.st_blocks) * S_BLKSIZE, time_of(status.st_mtim)};
}

void LentFile::backdate() const {
  const std::array<timespec, 2> times{timespec{.tv_nsec = UTIME_OMIT},
                                      timespec_of(stamp().mtime - 1)};
  if (futimens(file_.descriptor(), times.data()) != 0) fail_errno("set the time of", file_.path());
}

RangeSet LentFile::written() const {
  const uint64_t size = file_.size();
  const auto seek = [&](uint64_t from, int what) {
    const off_t found = lseek(file_.descriptor(), static_cast<off_t>(from), what);
    if (found < 0 && errno != ENXIO) fail_errno("find the holes of", file_.path());
    return found < 0 ? size : std::min<uint64_t>(found, size);
  };
  RangeSet ranges;
  for (uint64_t begin = seek(0, SEEK_DATA); begin < size;) {
    const uint64_t end = seek(begin, SEEK_HOLE);
    ranges.add(without_padding({begin, end}, size));
    begin = seek(end, SEEK_DATA);
  }
  return ranges;
}

// A filesystem knows only which of its blocks hold data, so zeros just before a hole count as hole.
Range LentFile::without_padding(Range data, uint64_t size) const {
  if (data.end == size) return data;
  Buffer last(std::min(kPageBytes, data.size()));
  file_.read(data.end - last.size(), last.span());
  const ByteView bytes = last.view();
  data.end -= std::find_if(bytes.rbegin(), bytes.rend(), [](uint8_t byte) { return byte != 0; }) -
              bytes.rbegin();
  return data;
}

LentFile::Users LentFile::users() const {
  if (can_lease(F_WRLCK)) return Users::none;
  return can_lease(F_RDLCK) ? Users::readers : Users::writers;
}

// The kernel grants a write lease only to a file's one user, and a read lease if none writes.
bool LentFile::can_lease(int kind) const {
  const int fd = file_.descriptor();
  // An open that meets the lease raises a signal, and the usual one would end this process.
  if (fcntl(fd, F_SETSIG, SIGURG) != 0 || fcntl(fd, F_SETLEASE, kind) != 0) return false;
  fcntl(fd, F_SETLEASE, F_UNLCK);
  return true;
}

}  // namespace ckptfs

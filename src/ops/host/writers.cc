#include "ops/host/writers.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>

#include "base/os.h"
#include "base/text.h"

namespace ckptfs::ops {
namespace {

// The kernel grants a read lease only if no one writes, which covers mappings and other containers.
// It tells only a file's owner, and NFS and SMB refuse for reasons of their own.
std::optional<bool> has_writer_by_lease(const std::string& path) {
  constexpr std::array<uint32_t, 3> kOwnLeases{0x6969, 0xff534d42, 0xfe534d42};
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct statfs disk{};
  if (!file || fstatfs(file.get(), &disk) != 0 ||
      std::ranges::count(kOwnLeases, static_cast<uint32_t>(disk.f_type)) > 0) {
    return std::nullopt;
  }
  // An open that meets the lease raises a signal, and the usual one would end this process.
  if (fcntl(file.get(), F_SETSIG, SIGURG) != 0) return std::nullopt;
  if (fcntl(file.get(), F_SETLEASE, F_RDLCK) == 0) return false;
  return errno == EAGAIN ? std::optional(true) : std::nullopt;
}

}  // namespace

std::map<WriterSearch::FileId, std::string> WriterSearch::visible_writers() {
  namespace fs = std::filesystem;
  std::map<FileId, std::string> writers;
  for (const std::string& process : Os::real().list("/proc")) {
    if (!is_all_digits(process)) continue;
    std::error_code gone;
    for (fs::directory_iterator link("/proc/" + process + "/fd", gone);
         !gone && link != fs::end(link); link.increment(gone)) {
      // The link's own mode tells how the file was opened.
      struct stat status{};
      if (lstat(link->path().c_str(), &status) != 0 || (status.st_mode & S_IWUSR) == 0) continue;
      // This asks no filesystem, which might hang.
      struct statx file{};
      if (statx(AT_FDCWD, link->path().c_str(), AT_STATX_DONT_SYNC, STATX_INO, &file) != 0)
        continue;
      writers.emplace(FileId(makedev(file.stx_dev_major, file.stx_dev_minor), file.stx_ino),
                      "process " + process);
    }
  }
  return writers;
}

std::string WriterSearch::writer_of(const std::string& path) {
  const std::optional<bool> has_writer = has_writer_by_lease(path);
  struct stat status{};
  if (has_writer == false || stat(path.c_str(), &status) != 0) return "";
  if (!processes_) processes_ = visible_writers();
  const auto found = processes_->find({status.st_dev, status.st_ino});
  if (found != processes_->end()) return found->second;
  return has_writer ? "a program" : "";
}

}  // namespace ckptfs::ops

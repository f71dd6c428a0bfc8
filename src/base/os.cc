#include "base/os.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <chrono>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace ckptfs {
namespace {

constexpr uint64_t kStatBlockBytes = 512;

class PosixFile final : public File {
 public:
  PosixFile(std::string path, int flags, bool syncs)
      : path_(std::move(path)),
        fd_(::open(path_.c_str(), flags | O_CLOEXEC, S_IRUSR | S_IWUSR)),
        syncs_(syncs) {
    if (!fd_) fail_errno("open", path_);
  }

  uint64_t size() const override {
    struct stat status{};
    if (fstat(fd_.get(), &status) != 0) fail_errno("inspect", path_);
    return status.st_size;
  }

  size_t read_some(uint64_t offset, MutableBytes out) const override {
    size_t done = 0;
    while (done < out.size()) {
      const ssize_t count =
          pread(fd_.get(), &out[done], out.size() - done, static_cast<off_t>(offset + done));
      if (count == 0) break;
      if (count < 0 && errno != EINTR) fail_errno("read", path_);
      if (count > 0) done += count;
    }
    return done;
  }

  void write(uint64_t offset, ByteView bytes) override {
    for (size_t done = 0; done < bytes.size();) {
      const ssize_t count =
          pwrite(fd_.get(), &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
      if (count < 0 && errno != EINTR) fail_errno("write", path_);
      if (count > 0) done += count;
    }
  }

  void truncate(uint64_t size) override {
    if (ftruncate(fd_.get(), static_cast<off_t>(size)) != 0) fail_errno("resize", path_);
  }

  void sync() override {
    if (syncs_ && fdatasync(fd_.get()) != 0) fail_errno("sync", path_);
  }

  bool try_lock() override {
    if (flock(fd_.get(), LOCK_EX | LOCK_NB) == 0) return true;
    if (errno != EWOULDBLOCK) fail_errno("lock", path_);
    return false;
  }

  void start_writing_back(uint64_t offset, uint64_t size) override {
    sync_file_range(fd_.get(), static_cast<off_t>(offset), static_cast<off_t>(size),
                    SYNC_FILE_RANGE_WRITE);
  }

  Reserved reserve(uint64_t offset, uint64_t size) override {
    if (fallocate(fd_.get(), FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
                  static_cast<off_t>(size)) == 0) {
      return Reserved::yes;
    }
    return errno == ENOSPC || errno == EDQUOT ? Reserved::no_space : Reserved::unsupported;
  }

  void forget_cached() const override { posix_fadvise(fd_.get(), 0, 0, POSIX_FADV_DONTNEED); }

  bool has_data(uint64_t offset, uint64_t size) const override {
    const off_t hole = lseek(fd_.get(), static_cast<off_t>(offset), SEEK_HOLE);
    return hole >= 0 && static_cast<uint64_t>(hole) >= offset + size;
  }

  const std::string& path() const override { return path_; }
  int descriptor() const override { return fd_.get(); }

 private:
  std::string path_;
  Descriptor fd_;
  bool syncs_;
};

class PosixOs final : public Os {
 public:
  explicit PosixOs(bool syncs) : syncs_(syncs) {}

  std::unique_ptr<File> open(const std::string& path, Open how) override {
    int flags = how == Open::read ? O_RDONLY : O_RDWR;
    if (how == Open::create) flags |= O_CREAT;
    if (how == Open::replace) flags |= O_CREAT | O_TRUNC;
    return std::make_unique<PosixFile>(path, flags, syncs_);
  }

  bool exists(const std::string& path) override {
    if (access(path.c_str(), F_OK) == 0) return true;
    if (errno != ENOENT) fail_errno("look for", path);
    return false;
  }

  void remove(const std::string& path) override {
    if (unlink(path.c_str()) != 0 && errno != ENOENT) fail_errno("remove", path);
  }

  void rename(const std::string& from, const std::string& to) override {
    if (::rename(from.c_str(), to.c_str()) != 0) fail_errno("rename", from);
  }

  void make_directory(const std::string& path) override {
    if (mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) fail_errno("create", path);
  }

  std::vector<std::string> list(const std::string& directory) override {
    const auto close_stream = [](DIR* open_stream) { closedir(open_stream); };
    const std::unique_ptr<DIR, decltype(close_stream)> stream(opendir(directory.c_str()));
    if (!stream) fail_errno("list", directory);
    std::vector<std::string> names;
    while (true) {
      errno = 0;
      const dirent* entry = readdir(stream.get());
      if (entry == nullptr) break;
      const std::string_view name = entry->d_name;
      if (name != "." && name != "..") names.emplace_back(name);
    }
    if (errno != 0) fail_errno("list", directory);
    return names;
  }

  void sync_directory(const std::string& path) override {
    if (!syncs_) return;
    const Descriptor fd(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!fd || fsync(fd.get()) != 0) fail_errno("sync", path);
  }

  uint64_t disk_usage(const std::string& path) override {
    struct stat status{};
    if (lstat(path.c_str(), &status) != 0) {
      if (errno == ENOENT) return 0;
      fail_errno("inspect", path);
    }
    uint64_t total = status.st_blocks * kStatBlockBytes;
    if (S_ISDIR(status.st_mode)) {
      for (const std::string& name : list(path)) total += disk_usage(join_path(path, name));
    }
    return total;
  }

  DiskSpace space(const std::string& path) override {
    struct statvfs status{};
    if (statvfs(path.c_str(), &status) != 0) fail_errno("measure the free space of", path);
    return {status.f_blocks * status.f_frsize, status.f_bavail * status.f_frsize, status.f_files,
            status.f_favail};
  }

  std::string boot_id() override {
    const std::string path = "/proc/sys/kernel/random/boot_id";
    // Without one, every opening counts as a restart, which is the cautious reading.
    if (!exists(path)) return std::to_string(now());
    Bytes id(36);
    id.resize(open(path, Open::read)->read_some(0, id));
    return std::string(text_of(id));
  }

  Time now() override {
    return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  }

 private:
  const bool syncs_;
};

}  // namespace

Descriptor::Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  std::swap(fd_, other.fd_);
  return *this;
}

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

void File::read(uint64_t offset, MutableBytes out) const {
  if (read_some(offset, out) != out.size()) {
    fail_damaged("{} ends before byte {}", path(), offset + out.size());
  }
}

Os& Os::real() {
  static PosixOs os(true);
  return os;
}

Os& Os::unsynced() {
  static PosixOs os(false);
  return os;
}

}  // namespace ckptfs

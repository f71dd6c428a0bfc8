#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace ckptfs {

// Nanoseconds since 1970.
using Time = int64_t;
inline constexpr Time kSecond = 1'000'000'000;

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept;
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// An open file, closed on destruction. Thread-safe. Failures throw Error.
class File : public ByteSource {
 public:
  // Returns fewer bytes than asked for only at the end of the file.
  virtual size_t read_some(uint64_t offset, MutableBytes out) const = 0;
  virtual void write(uint64_t offset, ByteView bytes) = 0;
  virtual void truncate(uint64_t size) = 0;
  virtual void sync() = 0;
  // An exclusive lock that lasts until the file is closed. False if another holds it.
  virtual bool try_lock() = 0;
  // A hint, so that a later sync() has less to wait for. It promises nothing.
  virtual void start_writing_back(uint64_t offset, uint64_t size) = 0;
  // Sets disk space aside without changing the file's size.
  enum class Reserved : uint8_t { yes, no_space, unsupported };
  virtual Reserved reserve(uint64_t offset, uint64_t size) = 0;
  // A hint to drop cached pages, so that the next read comes from the disk.
  virtual void forget_cached() const = 0;
  // False if the filesystem knows that part of the range was never written.
  virtual bool has_data(uint64_t offset, uint64_t size) const = 0;
  virtual const std::string& path() const = 0;
  // Borrowed. Negative unless it is a real file.
  virtual int descriptor() const { return -1; }

  // A file that ends early is damaged.
  void read(uint64_t offset, MutableBytes out) const final;
};

struct DiskSpace {
  uint64_t total = 0;
  uint64_t available = 0;
  uint64_t total_files = 0;
  uint64_t available_files = 0;
};

// The one seam between a store and the operating system, so that tests can fail or crash any
// step. Thread-safe. A new name is durable only after sync_directory() on its folder.
class Os {
 public:
  enum class Open {
    read,
    write,    // reads too; the file must exist
    create,   // as write, but a missing file is made, for its owner alone
    replace,  // as create, and emptied
  };

  virtual ~Os() = default;
  static Os& real();
  // For files that nobody needs after a crash. On a busy disk, each sync can take seconds.
  static Os& unsynced();

  virtual std::unique_ptr<File> open(const std::string& path, Open how) = 0;
  virtual bool exists(const std::string& path) = 0;
  // A missing file is no error.
  virtual void remove(const std::string& path) = 0;
  virtual void rename(const std::string& from, const std::string& to) = 0;
  // For its owner alone. An existing folder is no error.
  virtual void make_directory(const std::string& path) = 0;
  virtual std::vector<std::string> list(const std::string& directory) = 0;
  virtual void sync_directory(const std::string& path) = 0;
  // Bytes allocated to a file, or to a folder and all that is in it.
  virtual uint64_t disk_usage(const std::string& path) = 0;
  virtual DiskSpace space(const std::string& path) = 0;
  // Changes when the machine restarts, which is when unsynced data may be gone.
  virtual std::string boot_id() = 0;
  virtual Time now() = 0;
};

}  // namespace ckptfs

#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/bytes.h"
#include "base/os.h"

namespace ckptfs::test {

// A trainer that saves numbered versions of one model into its own folder: as tags that it
// rotates, and over the file `last`. It remembers which calls have returned. For one thread, except
// for the const calls.
class Saver {
 public:
  explicit Saver(size_t number);

  const std::string& folder() const { return folder_; }
  Bytes version(uint64_t step) const;
  // Whether `bytes` are exactly one of the versions.
  bool is_version(ByteView bytes) const;

  // Throws if a call on the mount fails.
  void save(const std::string& root);
  // Fails the test unless the folder holds all that was acknowledged and no wrong byte. Then
  // clears away what was interrupted.
  void check(const std::string& root);

 private:
  enum class Change { none, rewrite, edit, replace, remove };
  struct Expected {
    std::optional<uint64_t> step;  // as of the last call that returned
    Change change = Change::none;  // begun since
  };

  void write(const std::string& root, const std::string& path, Change how);
  void rename(const std::string& root, const std::string& from, const std::string& to);
  void remove(const std::string& root, const std::string& path);
  bool allows(const Expected& expected, const std::optional<Bytes>& found) const;

  const std::string folder_;
  const Bytes first_;
  uint64_t step_ = 0;
  std::map<std::string, Expected> files_;
};

// Threads that keep a mount busy until they are stopped: each saver, and readers that check the
// finished tags through read() and through parallel faults on a mapping.
class Workload {
 public:
  Workload(const std::string& store, const std::string& mount_point, std::vector<Saver>& savers);
  ~Workload();

  // Until this is called, any error from the mount fails the test.
  void expect_errors() { errors_expected_ = true; }
  uint64_t saves() const { return saves_; }
  uint64_t reads() const { return reads_; }
  uint64_t mappings() const { return mappings_; }

 private:
  void repeat(std::function<void()> work);
  void read_tags(const Saver& saver, bool mapped);

  // Paths lead through a descriptor, so that none can reach the bare folder after an unmount.
  const Descriptor top_;
  const std::string root_;
  std::atomic<bool> errors_expected_ = false;
  std::atomic<uint64_t> saves_ = 0;
  std::atomic<uint64_t> reads_ = 0;
  std::atomic<uint64_t> mappings_ = 0;
  std::vector<std::jthread> threads_;
};

std::vector<Saver> make_savers(size_t count);

}  // namespace ckptfs::test

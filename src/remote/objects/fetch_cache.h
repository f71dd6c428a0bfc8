#pragma once

#include <functional>
#include <future>
#include <list>
#include <optional>
#include <unordered_map>

#include "base/mutex.h"
#include "base/os.h"

namespace ckptfs::remote {

// Bytes that came from remotes: the latest in memory, and more in a folder, each within a limit.
// Trouble with the folder only means fetching again. Thread-safe.
class FetchCache {
 public:
  using Fetched = std::shared_ptr<const Buffer>;
  static constexpr uint64_t kDefaultDiskLimit = 4 * kGiB;

  // An empty `folder` keeps nothing on disk.
  FetchCache(Os& os, std::string folder) : os_(os), folder_(std::move(folder)) {}

  void set_disk_limit(uint64_t bytes);
  // Frees that much of the folder, or all of it.
  void shrink(uint64_t bytes);
  // `name` must always stand for the same bytes, and `fetch` must have checked them. Threads that
  // want the same bytes share one fetch.
  Fetched get(const std::string& name, const std::function<Buffer()>& fetch);
  bool has(const std::string& name);
  // From the disk; with `in_memory_too`, for a name that is to stand for nothing any more.
  void forget(const std::string& name, bool in_memory_too = false);

 private:
  // Names in order of use, with their sizes.
  class Recency {
   public:
    bool touch(const std::string& name);
    void add(const std::string& name, uint64_t bytes);
    void erase(const std::string& name);
    std::string take_oldest();
    uint64_t bytes() const { return bytes_; }

   private:
    using Order = std::list<std::pair<std::string, uint64_t>>;
    Order order_;
    std::unordered_map<std::string, Order::iterator> places_;
    uint64_t bytes_ = 0;
  };

  Buffer read_or_fetch(const std::string& name, const std::function<Buffer()>& fetch);
  std::optional<Buffer> read_file(const std::string& name);
  void write_file(const std::string& name, ByteView bytes);
  void scan_folder() REQUIRES(disk_mutex_);
  void shrink_folder(uint64_t limit) REQUIRES(disk_mutex_);

  Os& os_;
  const std::string folder_;

  Mutex memory_mutex_;
  // Or on their way.
  std::unordered_map<std::string, std::shared_future<Fetched>> in_memory_ GUARDED_BY(memory_mutex_);
  Recency memory_ GUARDED_BY(memory_mutex_);

  Mutex disk_mutex_;
  bool scanned_ GUARDED_BY(disk_mutex_) = false;
  uint64_t disk_limit_ GUARDED_BY(disk_mutex_) = kDefaultDiskLimit;
  Recency disk_ GUARDED_BY(disk_mutex_);
};

}  // namespace ckptfs::remote

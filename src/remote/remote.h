#pragma once

#include <atomic>

#include "base/thread_pool.h"
#include "remote/objects/fetch_cache.h"
#include "remote/objects/object_store.h"
#include "remote/records/catalog.h"
#include "remote/records/file_record.h"

namespace ckptfs::remote {

// What a remote holds besides its marker and its locks. Each object is named by its digest.
enum class Shelf : uint8_t { tags, files, data };
using ObjectSizes = std::map<Digest, uint64_t>;

// One remote, with what comes from it checked. Thread-safe. It borrows its cache.
class Remote {
 public:
  // Makes no request yet.
  Remote(const Address& address, FetchCache& cache);
  Remote(std::string url, std::unique_ptr<ObjectStore> objects, FetchCache& cache);

  const std::string& url() const { return url_; }
  // Stands for the URL in a store's index.
  uint64_t id() const;
  ObjectStore& objects() { return *objects_; }
  FetchCache& cache() { return cache_; }
  // For requests that run side by side.
  ThreadPool& pool() { return pool_; }
  uint64_t bytes_fetched() const { return bytes_fetched_; }
  uint64_t bytes_sent() const { return bytes_sent_; }

  // Throws ENOENT if nothing has been pushed there, unless it may `create` the remote.
  void connect(bool create);
  // Fetches the tag records that are new. With none gone or new, it returns the same object.
  std::shared_ptr<const Catalog> refresh();
  // The latest result of refresh(), or null.
  std::shared_ptr<const Catalog> catalog() const;

  // These throw a damage error for an object that is missing or wrong.
  FileRecord file_record(const Digest& name);
  Buffer fetch_range(const Digest& data, Range range);
  // Fetches side by side those that the cache lacks. Damage is left for file_record() to report.
  void cache_file_records(const std::vector<Digest>& names);

  ObjectSizes list(Shelf shelf);
  void put(Shelf shelf, const Digest& name, ByteView bytes);
  void remove(Shelf shelf, const Digest& name);
  std::string url_of(Shelf shelf, const Digest& name) const;

  // Until resume(), requests and require_uncancelled() throw ECANCELED.
  void cancel();
  void resume();
  void require_uncancelled() const;
  // Notes a lock that cancel() kept its holder from removing. Others would wait minutes for it.
  void leave_lock(std::string key);
  // Gives their removal a moment, and is cancelled again after. Call it once the work has ended.
  void remove_left_locks();
  // Runs `work` on another thread and calls `tick` meanwhile. If that throws, requests are
  // cancelled.
  void watch(const std::function<void()>& work, const std::function<void()>& tick);

 private:
  Buffer fetch_whole(Shelf shelf, const Digest& name, uint64_t size_limit);
  [[noreturn]] void fail_missing(Shelf shelf, const Digest& name);

  const std::string url_;
  const std::unique_ptr<ObjectStore> objects_;
  FetchCache& cache_;
  std::atomic<uint64_t> bytes_fetched_ = 0;
  std::atomic<uint64_t> bytes_sent_ = 0;

  std::atomic<bool> cancelled_ = false;
  std::mutex left_locks_mutex_;
  std::vector<std::string> left_locks_;

  std::mutex refresh_mutex_;
  mutable std::mutex catalog_mutex_;
  std::shared_ptr<const Catalog> catalog_;
  ThreadPool pool_;
};

}  // namespace ckptfs::remote

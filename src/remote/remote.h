#pragma once

#include <atomic>
#include <set>

#include "base/error.h"
#include "base/thread_pool.h"
#include "remote/objects/fetch_cache.h"
#include "remote/objects/object_store.h"
#include "remote/records/file_record.h"
#include "remote/records/operation.h"

namespace ckptfs::remote {

// What a remote holds besides its marker, ids and locks. Each object is named by its digest, and
// its parity and any mark of damage by the same. Only format 1 has `tags`.
enum class ObjectKind : uint8_t { log, files, data, tags, parity, mark };
struct ObjectName {
  ObjectKind kind;
  Digest name;
  auto operator<=>(const ObjectName&) const = default;  // NOLINT(modernize-use-nullptr): misfires
};
using ObjectSizes = std::map<Digest, uint64_t>;

// Changes by different nodes are put in order by their clocks. A larger error is reported.
inline constexpr Time kGrossClockSkew = 5 * kSecond;

// The objects of one remote, with what comes from it checked, and mended from parity where need be.
// Thread-safe. It borrows its cache.
class Remote {
 public:
  // Makes no request yet.
  Remote(const Address& address, FetchCache& cache);
  Remote(std::string url, std::unique_ptr<ObjectStore> objects, FetchCache& cache);

  const std::string& url() const { return url_; }
  // Stands for the URL in a store's hints about blocks, and for a format 1 remote, which has no id.
  uint64_t url_key() const;
  ObjectStore& objects() { return *objects_; }
  FetchCache& cache() { return cache_; }
  // For requests that run side by side.
  ThreadPool& pool() { return pool_; }
  uint64_t bytes_fetched() const { return bytes_fetched_; }
  uint64_t bytes_sent() const { return bytes_sent_; }

  // Reads the marker and the ids. Throws ENOENT if nothing has been pushed there, unless it may
  // `create` the remote, and ESTALE if this is no longer the remote that it first found. Returns
  // whether it created it.
  bool connect(bool create);
  // These are as of the last connect(). Nodes that create a remote at once each give it an id, and
  // any of them stands for it. The first is the one to choose.
  std::vector<uint64_t> ids() { return *ids_.lock(); }
  bool is_format_1() const { return is_format_1_; }
  void mark_upgraded();
  // How far this machine's clock was ahead of the remote's, beyond doubt, at the last lease.
  std::atomic<Time> clock_skew = 0;

  // Through the cache. Throws ENOENT for a missing object, and a damage error for a wrong one.
  FetchCache::Fetched fetch(ObjectKind kind, const Digest& name, uint64_t size_limit);
  void forget(ObjectKind kind, const Digest& name);
  // Names the object if its bytes make no sense.
  template <typename Record>
  Record parse(ObjectKind kind, const Digest& name, ByteView bytes) const {
    try {
      return Record::parse(bytes);
    } catch (const Error& error) {
      if (!error.is_damage()) throw;
      fail_damaged("{} cannot be used: {}", url_of(kind, name), error.what());
    }
  }
  // These two throw a damage error for an object that is missing or wrong.
  FileRecord file_record(const FileRef& file);
  Buffer fetch_range(const Digest& data, Range range,
                     const std::function<bool(ByteView)>& is_sound);
  // Asks the remote whether the object is there, and reaches that size. One that is known to be
  // damaged is not.
  bool has(ObjectKind kind, const Digest& name, uint64_t size);

  // Whether it is damaged beyond its parity, as this store has found or as load_marks() has shown.
  bool is_known_damaged(ObjectKind kind, const Digest& name);
  // Marks on the remote what has been found so, for the nodes that push. A refusal is only logged.
  void publish_damage();
  void load_marks();
  // As of the last connect(). The ids then stand in for it.
  bool has_damaged_marker() const { return has_damaged_marker_; }
  void write_marker();
  // The objects that reads have mended, and that are still damaged on the remote.
  std::set<ObjectName> mended_in_reads() { return *mended_.lock(); }
  // Hears of each of those once, from any thread. Set it before the first request.
  std::function<void(const std::string& url)> on_mended_in_read;
  // A sentence for each parity object that is damaged.
  std::vector<std::string> damaged_parity();
  // The caller of these two holds a lease. This reads the object and its parity anew, and puts
  // right what is wrong. Returns what it repaired, or "". Throws as fetch() does.
  std::string mend(ObjectKind kind, const Digest& name);
  // Moves it to where nothing reads it, and returns that URL.
  std::string set_aside(ObjectKind kind, const Digest& name);

  ObjectSizes list(ObjectKind kind);
  void put(ObjectKind kind, const Digest& name, ByteView bytes);
  void remove(ObjectKind kind, const Digest& name);
  std::string url_of(ObjectKind kind, const Digest& name) const;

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
  void add_id();
  std::vector<uint64_t> read_ids();
  std::optional<Buffer> get_if_sound(ObjectKind kind, const Digest& name, uint64_t size_limit);
  Buffer get_mended(ObjectKind kind, const Digest& name);
  Buffer mend_for_reader(ObjectKind kind, const Digest& name);
  void clear_damage(ObjectKind kind, const Digest& name);
  std::string damage_mark(ObjectKind kind, const Digest& name) const;
  [[noreturn]] void fail_missing(ObjectKind kind, const Digest& name);

  const std::string url_;
  const std::unique_ptr<ObjectStore> objects_;
  FetchCache& cache_;
  std::atomic<uint64_t> bytes_fetched_ = 0;
  std::atomic<uint64_t> bytes_sent_ = 0;
  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> is_format_1_ = false;
  Guarded<std::vector<uint64_t>> ids_;
  Guarded<std::vector<std::string>> left_locks_;
  std::atomic<bool> has_damaged_marker_ = false;
  Guarded<std::set<ObjectName>> mended_;
  Guarded<std::set<Digest>> found_lost_;
  Guarded<ObjectSizes> marks_;
  ThreadPool pool_;
};

}  // namespace ckptfs::remote

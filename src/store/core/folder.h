#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/mutex.h"
#include "store/options.h"

namespace ckptfs {

// The folder of a store: where each file lies, and the lock that makes this process its one owner
// for as long as the object lives. Thread-safe.
class StoreFolder {
 public:
  static constexpr unsigned kFormatVersion = 2;

  // `make_index` is called when the store is new, before it is marked as made. Unless it is opened
  // read-only, a store of format 1 is marked as format 2, so that older programs keep out of it
  // before anything else changes.
  StoreFolder(const std::string& path, const StoreOptions& options,
              const std::function<void(const StoreFolder&)>& make_index);

  // Writes the format file anew if it is lost or damaged, and says whether it did. `find_id` must
  // give the id that the store's packs carry.
  static bool repair_format(const std::string& path, Os& os,
                            const std::function<uint64_t(const StoreFolder&)>& find_id);

  // Whether `path` is a sound store of an older format.
  static bool is_outdated(const std::string& path, Os& os);

  Os& os() const { return os_; }
  const std::string& path() const { return path_; }
  // Random, and tells this store's packs from another's.
  uint64_t id() const { return id_; }

  std::string index() const { return path_ + "/index.sqlite"; }
  std::string journal() const { return path_ + "/journal"; }
  std::string ballast() const { return path_ + "/ballast"; }
  std::string packs() const { return path_ + "/packs"; }
  std::string parities() const { return path_ + "/parity"; }
  std::string repairs() const { return path_ + "/repairs"; }
  std::string staging() const { return path_ + "/staging"; }
  std::string damaged() const { return path_ + "/damaged"; }
  std::string pack(uint64_t id) const;
  std::string parity(uint64_t pack) const;
  std::string staged(uint64_t id) const;
  // The number in the name of one of those three, or 0.
  static uint64_t number_of(std::string_view name);
  // The numbers of the files in packs(), parities() or staging(), in order.
  std::vector<uint64_t> numbered_files(const std::string& directory) const;

  static std::string log_of(const std::string& database) { return database + "-wal"; }
  static std::string draft_of(const std::string& file) { return file + ".new"; }

  // An empty file that has no name, and goes when it is closed.
  std::unique_ptr<File> scratch_file() const;

  // The ballast is a file of no meaning that is given up on a full disk, when the spare room of
  // the index's files does not serve.
  void keep_ballast(uint64_t size) const;
  bool has_ballast() const { return os_.exists(ballast()); }
  // False if there was none.
  bool spend_ballast() const;

 private:
  StoreFolder(const std::string& path, Os& os);

  std::string format_file() const { return path_ + "/format"; }
  void require_unused() const;
  void lock(bool read_only);
  void create(const std::function<void(const StoreFolder&)>& make_index);
  void write_format(uint64_t id) const;
  // Returns the format's number.
  uint64_t read_format();

  Os& os_;
  std::string path_;
  std::unique_ptr<File> lock_;
  uint64_t id_ = 0;
  mutable Mutex scratch_mutex_;  // over the name that a scratch file has for a moment
};

}  // namespace ckptfs

#pragma once

#include <functional>
#include <memory>
#include <string>

#include "store/options.h"

namespace ckptfs {

// The folder of a store: where each file lies, and the lock that makes this process its one owner
// for as long as the object lives. Thread-safe.
class StoreFolder {
 public:
  static constexpr unsigned kFormatVersion = 1;

  // `make_index` is called when the store is new, before it is marked as made.
  StoreFolder(const std::string& path, const StoreOptions& options,
              const std::function<void(const StoreFolder&)>& make_index);

  // Writes the format file anew if it is lost or damaged, and says whether it did. `find_id` must
  // give the id that the store's packs carry.
  static bool repair_format(const std::string& path, Os& os,
                            const std::function<uint64_t(const StoreFolder&)>& find_id);

  Os& os() const { return os_; }
  const std::string& path() const { return path_; }
  // Random, and tells this store's packs from another's.
  uint64_t id() const { return id_; }

  std::string index() const { return path_ + "/index.sqlite"; }
  std::string journal() const { return path_ + "/journal"; }
  std::string ballast() const { return path_ + "/ballast"; }
  std::string packs() const { return path_ + "/packs"; }
  std::string staging() const { return path_ + "/staging"; }
  std::string damaged() const { return path_ + "/damaged"; }
  std::string pack(uint64_t id) const;
  std::string staged(uint64_t id) const;
  // The numbers of the files in packs() or staging(), in order.
  std::vector<uint64_t> numbered_files(const std::string& directory) const;

  static std::string log_of(const std::string& database) { return database + "-wal"; }
  static std::string draft_of(const std::string& file) { return file + ".new"; }

  // The ballast is a file of no meaning that is given up to let the index work on a full disk.
  void keep_ballast(uint64_t size) const;
  // False if there was none.
  bool drop_ballast() const;

 private:
  StoreFolder(const std::string& path, Os& os);

  std::string format_file() const { return path_ + "/format"; }
  void require_unused() const;
  void lock(bool read_only);
  void create(const std::function<void(const StoreFolder&)>& make_index);
  void write_format(uint64_t id) const;
  void read_format();

  Os& os_;
  std::string path_;
  std::unique_ptr<File> lock_;
  uint64_t id_ = 0;
};

}  // namespace ckptfs

#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <set>

#include "base/os.h"

namespace ckptfs::test {

// A disk in memory that knows what has been synced. Thread-safe.
//
// Fault model: power loss keeps synced data and names. Of the rest it keeps nothing, or any
// subset: each write whole, cut at a sector or dropped, and each name change made or not. A rename
// is atomic. A failed sync drops the file's unsynced writes, as Linux may, and a later one
// succeeds. An unreadable sector fails every read that touches it, until all of it is written.
class SimulatedOs final : public Os {
 public:
  enum class Crash { process_killed, power_lost, power_lost_midway };

  // Called before each write, truncation, sync, creation, removal and rename. It may throw.
  std::function<void(const std::string& operation)> before_change;
  // At 0, another program takes every byte as soon as it comes free.
  uint64_t capacity = 100 * kGiB;
  bool can_reserve = true;

  // The disk as the next process would find it.
  std::unique_ptr<SimulatedOs> after(Crash crash, uint64_t seed);
  // Makes the 4 KiB around `offset` unreadable.
  void break_sector(const std::string& path, uint64_t offset);
  // Changes the byte on the disk as well as in its cache.
  void flip_bit(const std::string& path, uint64_t offset);
  Bytes bytes_of_file(const std::string& path);
  void advance(Time time) { now_ += time; }

  std::unique_ptr<File> open(const std::string& path, Open how) override;
  bool exists(const std::string& path) override;
  void remove(const std::string& path) override;
  void rename(const std::string& from, const std::string& to) override;
  void make_directory(const std::string& path) override;
  std::vector<std::string> list(const std::string& directory) override;
  void sync_directory(const std::string& path) override;
  uint64_t disk_usage(const std::string& path) override;
  DiskSpace space(const std::string& path) override;
  std::string boot_id() override { return std::to_string(boot_); }
  Time now() override { return now_ += 1000; }

 private:
  struct Node;
  class OpenNode;
  using Names = std::map<std::string, std::shared_ptr<Node>>;

  void announce(const std::string& verb, const std::string& path) const;
  uint64_t bytes_below(const std::string& path) const;

  std::mutex mutex_;
  Names names_;
  Names durable_names_;
  std::set<std::string> directories_{"/"};
  uint64_t boot_ = 0;
  std::atomic<Time> now_ = 1'700'000'000 * kSecond;
};

}  // namespace ckptfs::test

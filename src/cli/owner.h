#pragma once

#include <memory>
#include <optional>

#include "cli/guests.h"
#include "fuse/session.h"
#include "remote/mirror.h"

namespace ckptfs::cli {

// Makes this process the owner of a store: it holds the tree, mounts it if asked, and runs the
// commands of other processes. Not thread-safe. Destruction cancels those commands, unmounts, and
// frees the store, in that order.
class Owner {
 public:
  // Throws EBUSY when another process owns the store.
  Owner(const std::string& store, const StoreOptions& options);
  Owner(const Owner&) = delete;
  Owner& operator=(const Owner&) = delete;
  ~Owner();

  // Shows a remote's tags, and from mount() on keeps in step with it. Call it before mount().
  void mirror(const std::string& url, bool pushes, std::optional<uint64_t> cache_bytes);
  // Call it before admit_guests().
  void mount(const MountOptions& options, std::function<void()> on_end);
  // Where no socket can be made, as on a read-only disk, it logs that and carries on.
  void admit_guests();
  // Waits for the commands of other processes, and takes no more.
  void see_guests_out();

  // Thread-safe.
  Exit run(const Command& command, const Arguments& arguments, Output& output);

 private:
  std::string store_;
  std::vector<Channel> watchers_;  // they learn from its destruction that the store is free
  Tree tree_;
  std::optional<Session> session_;
  std::optional<remote::Mirror> mirror_;
  std::optional<Guests> guests_;
};

// A store keeps a descriptor for every pack and staged file in use.
void raise_open_file_limit();

}  // namespace ckptfs::cli

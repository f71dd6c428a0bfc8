#pragma once

#include "store/core/parts.h"
#include "support/checkpoints.h"
#include "support/files.h"
#include "support/simulated_os.h"
#include "vfs/tree.h"

namespace ckptfs::test {

// A tree in a temporary store, driven by path. Nothing is packed until a test asks for it.
class TestStore {
 public:
  static StoreOptions quiet_options();
  explicit TestStore(const StoreOptions& options = quiet_options());
  // The store at kSimulatedPath on a disk that outlives this object, worked on by one thread.
  explicit TestStore(SimulatedOs& disk, Time trash = 0);
  static constexpr const char* kSimulatedPath = "/disk/store";

  Tree& tree() { return *tree_; }
  Tree* operator->() { return tree_.get(); }
  std::string path() const { return folder_ ? *folder_ / "store" : kSimulatedPath; }
  // The store's insides, for tests of them.
  Core& core() { return tree_->store().parts().core; }
  Upkeep& upkeep() { return *tree_->store().parts().upkeep; }
  StoreOptions& options() { return options_; }

  void close() { tree_.reset(); }
  void reopen();

  // Throws ENOENT.
  Ino ino(std::string_view path);
  // These make missing folders and files.
  Ino make_directories(std::string_view path);
  std::unique_ptr<Handle> open(std::string_view path, int flags);
  void write(std::string_view path, ByteView bytes);
  // Writes a safetensors file, packs it, and returns how much the packs grew.
  uint64_t save(std::string_view path, const std::vector<NamedTensor>& tensors);

  Bytes read(std::string_view path);
  void rename(std::string_view from, std::string_view to);
  // With all that is below it.
  void remove(std::string_view path);
  uint64_t pack_bytes() const;
  // As `gc`, and with `now` as `gc --now`.
  void collect(bool now = false);
  // The bytes of what used to be at `path`, oldest first.
  std::vector<Bytes> history(std::string_view path);

 private:
  std::optional<TempDir> folder_;
  StoreOptions options_;
  std::unique_ptr<Tree> tree_;
};

Bytes read_all(Handle& handle);

}  // namespace ckptfs::test

#pragma once

// What the public handles point to. Each holds the one that it came from, first, so that the store
// closes last.

#include "ckptfs/ckptfs.h"
#include "ops/draft.h"
#include "views/hidden_directories.h"

namespace ckptfs::library {

struct StoreState {
  StoreState(const std::string& folder, const StoreOptions& options)
      : tree(folder, options, open_hidden_directory), read_only(options.read_only) {}

  Tree tree;
  const bool read_only;
};

// Thread-safe.
struct FileState final : ByteSource {
  FileState(std::shared_ptr<StoreState> owner, std::string_view file_path);

  uint64_t size() const override { return inode.size; }
  void read(uint64_t offset, MutableBytes out) const override;
  std::shared_ptr<const formats::Layout> layout() const;

  const std::shared_ptr<StoreState> store;
  const std::string path;
  const Inode inode;
  const std::unique_ptr<Handle> handle;

 private:
  mutable Mutex mutex_;
  mutable std::shared_ptr<const formats::Layout> layout_ GUARDED_BY(mutex_);
};

struct TensorState {
  TensorState(std::shared_ptr<const FileState> owner, const formats::Tensor* in_layout)
      : file(std::move(owner)), tensor(in_layout) {}

  std::shared_ptr<const FileState> file;
  const formats::Tensor* tensor;
};

// Not thread-safe.
struct WriterState {
  WriterState(std::shared_ptr<StoreState> owner, std::string_view name);

  const std::shared_ptr<StoreState> store;
  ops::Draft draft;
  Ino top;
  std::unique_ptr<Handle> file;  // the one being written
  uint64_t file_size = 0;
};

}  // namespace ckptfs::library

#pragma once

// libckptfs reads and writes a ckptfs store without FUSE. It needs C++17 or later:
//
//   c++ program.cc $(pkg-config --cflags --libs ckptfs)
//
// Failures throw Error. Store, File and Tensor are shared handles: never empty, and cheap to copy.
// Each object keeps its store open, so they may be destroyed in any order. No call keeps a pointer
// that it is given. After fork(), the child must neither use nor destroy them.
//
// Names and paths start at the top of the store, with '/' between their parts.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ckptfs/error.h"

namespace ckptfs::library {
struct FileState;
struct StoreState;
struct TensorState;
struct WriterState;
}  // namespace ckptfs::library

namespace ckptfs::v1 {

// A tensor in a file. Thread-safe.
class Tensor {
 public:
  Tensor(const Tensor&) = default;
  Tensor& operator=(const Tensor&) = default;

  // Nested keys are joined with '.'. The references last as long as this object.
  const std::string& name() const noexcept;
  const std::vector<std::uint64_t>& shape() const noexcept;
  // f64, f32, f16, bf16, f8_e4m3, f8_e5m2, i64, i32, i16, i8, u64, u32, u16, u8 or bool. Any other
  // type is "bytes", and shape() then counts bytes.
  std::string dtype() const;
  // In bytes.
  std::uint64_t size() const noexcept;

  // Copies `size` bytes of its values, row-major and in the stored type, from byte `offset` on.
  // Throws EINVAL unless those are whole elements of the tensor.
  void read(std::uint64_t offset, void* out, std::size_t size) const;

 private:
  friend class File;
  explicit Tensor(std::shared_ptr<const library::TensorState> state);

  std::shared_ptr<const library::TensorState> state_;
};

// A file that is open for reading. Thread-safe.
class File {
 public:
  File(const File&) = default;
  File& operator=(const File&) = default;

  std::uint64_t size() const noexcept;
  // Returns how many bytes it copied, which is less than `size` only at the end of the file.
  std::size_t read(std::uint64_t offset, void* out, std::size_t size) const;

  // Empty for a file in a format that ckptfs does not know.
  std::vector<Tensor> tensors() const;
  // Throws ENOENT if no tensor has this name, and EINVAL if several have.
  Tensor tensor(std::string_view name) const;

 private:
  friend class Store;
  explicit File(std::shared_ptr<const library::FileState> state);

  std::shared_ptr<const library::FileState> state_;
};

// Writes a new tag, which appears whole or not at all: destruction or a crash before commit()
// leaves no tag. Once a call has failed, all later ones throw EINVAL. One thread at a time may use
// a writer, but several writers may work side by side.
class TagWriter {
 public:
  TagWriter(TagWriter&& other) noexcept;
  TagWriter& operator=(TagWriter&& other) noexcept;
  ~TagWriter();

  // Ends the previous file and starts an empty one. `name` is its path inside the tag.
  void begin_file(std::string_view name);
  // Appends to the file that was begun last.
  void write(const void* data, std::size_t size);
  // Returns once the tag is packed, has its name, and survives power loss.
  void commit();

 private:
  friend class Store;
  explicit TagWriter(std::unique_ptr<library::WriterState> state);

  std::unique_ptr<library::WriterState> state_;
};

struct TagInfo {
  std::string name;
  bool complete = false;  // not cut short, and not known to be damaged
};

enum class Access {
  read,   // changes nothing in the store
  write,  // also creates the store, if its folder is missing or empty
};

// An open store. Thread-safe. It runs threads of its own, whose errors go to standard error.
class Store {
 public:
  // A store has one owner at a time, whatever the access. While it is mounted, or open anywhere
  // else, this throws EBUSY at once: use the files in the mount instead. In turn, mounts and ckptfs
  // commands cannot use the store until this object and all that came from it are gone.
  Store(const std::string& folder, Access access);
  Store(const Store&) = default;
  Store& operator=(const Store&) = default;

  // The checkpoints at any depth, newest first, as `ckptfs log` finds them. A folder counts if its
  // name holds a step or its files hold tensors. So does a loose file of tensors.
  std::vector<TagInfo> tags() const;
  // The paths of a tag's files at any depth, as open() takes them.
  std::vector<std::string> files(std::string_view tag) const;
  // Follows links inside the store, and reaches .params and .views too. A file that is only on a
  // remote is fetched as it is read.
  File open(std::string_view path) const;

  // Makes missing parent folders. Throws EEXIST if the name is taken, and EROFS with Access::read.
  TagWriter create_tag(std::string_view name) const;

 private:
  std::shared_ptr<library::StoreState> state_;
};

}  // namespace ckptfs::v1

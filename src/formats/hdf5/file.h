#pragma once

#include <optional>
#include <vector>

#include "base/bytes.h"
#include "formats/budget.h"

// The structures that everything else in an HDF5 file is made of. Nonsense throws a damage error,
// and an address past the end ENODATA. Not thread-safe.
namespace ckptfs::formats::hdf5 {

inline constexpr uint64_t kMaxStructure = 16 * kMiB;
inline constexpr uint64_t kNoAddress = UINT64_MAX;

// How many bytes the file gives to each.
struct Widths {
  size_t address = 8;
  size_t length = 8;
};

// The fields of one structure, in order.
class Fields {
 public:
  Fields(Bytes bytes, Widths widths) : bytes_(std::move(bytes)), widths_(widths) {}

  size_t left() const { return bytes_.size() - at_; }
  ByteView take(uint64_t size);  // valid for as long as this is
  Fields part(uint64_t size);
  uint64_t number(size_t size);  // at most 8 bytes
  uint64_t address();
  uint64_t length() { return number(widths_.length); }
  void expect(std::string_view signature);

 private:
  Bytes bytes_;
  Widths widths_;
  size_t at_ = 0;
};

// One thing that an object's header says about it.
struct Message {
  enum class Type : uint16_t {
    dataspace = 1,
    link_info = 2,
    datatype = 3,
    link = 6,
    layout = 8,
    attribute = 12,
    continuation = 16,
    symbol_table = 17,
  };
  Type type;
  Fields fields;
};

// Borrows its arguments. Every read spends from the budget, which ends any cycle.
class File {
 public:
  // Reads the superblock, which is at `begin`.
  File(const ByteSource& source, uint64_t begin, uint64_t end, Budget& budget);

  Widths widths() const { return widths_; }
  uint64_t root() const { return root_; }
  // Whether the superblock is as its writer left it on closing a file of this size.
  bool was_closed() const { return was_closed_; }

  // Where `size` bytes at an address lie in the source.
  uint64_t offset_of(uint64_t address, uint64_t size) const;
  Fields read(uint64_t address, uint64_t size);
  // For a structure whose length only its fields tell.
  Fields read_up_to(uint64_t address, uint64_t size);
  // Messages that are kept elsewhere, to be shared, are left out.
  std::vector<Message> messages_of(uint64_t object);

 private:
  const ByteSource& source_;
  const uint64_t begin_;
  const uint64_t size_;
  Budget& budget_;
  Widths widths_;
  uint64_t root_ = 0;
  bool was_closed_ = false;
};

}  // namespace ckptfs::formats::hdf5

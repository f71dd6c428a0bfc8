#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace ckptfs {

static_assert(std::endian::native == std::endian::little, "every stored format is little-endian");

using Bytes = std::vector<uint8_t>;
using ByteView = std::span<const uint8_t>;
using MutableBytes = std::span<uint8_t>;

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;

inline ByteView bytes_of(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

inline std::string_view text_of(ByteView bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

template <typename T>
T load(const uint8_t* from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

template <typename T>
void store(uint8_t* to, T value) {
  std::memcpy(to, &value, sizeof(T));
}

// GCC 12 turns std::ranges::copy of constant bytes into a loop over single bytes.
inline void copy_bytes(ByteView from, uint8_t* to) {
  if (!from.empty()) std::memcpy(to, from.data(), from.size());
}

inline bool same_bytes(ByteView a, ByteView b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

constexpr uint64_t divide_up(uint64_t value, uint64_t unit) {
  return value / unit + (value % unit != 0 ? 1 : 0);
}

// Owns uninitialized, 64-byte-aligned memory. Block-sized buffers are recycled, because touching
// fresh pages costs as much as decoding into them.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t size);

  uint8_t* data() { return memory_.get(); }
  const uint8_t* data() const { return memory_.get(); }
  size_t size() const { return memory_ ? size_ : 0; }
  MutableBytes span() { return {data(), size()}; }
  ByteView view() const { return {data(), size()}; }

  // Cuts the contents short or extends them with zeros.
  void resize(size_t size);

 private:
  struct Release {
    size_t capacity;
    void operator()(uint8_t* memory) const;
  };
  std::unique_ptr<uint8_t, Release> memory_{nullptr, Release{0}};
  size_t size_ = 0;
};

// Bytes together with whatever keeps them alive, so that reads need no copy.
struct Slice {
  std::shared_ptr<const Buffer> owner;
  ByteView bytes;
};
using Slices = std::vector<Slice>;

Slice slice_of(Buffer buffer);
// Returns the number of bytes copied. `out` must have room for them all.
size_t copy_slices(const Slices& slices, MutableBytes out);

// Anything that can be read at an offset. Implementations are safe to read from many threads.
class ByteSource {
 public:
  virtual ~ByteSource() = default;
  virtual uint64_t size() const = 0;
  // Fills all of `out`, or throws.
  virtual void read(uint64_t offset, MutableBytes out) const = 0;
};

// Borrows `bytes`, which must outlive it.
class MemorySource final : public ByteSource {
 public:
  explicit MemorySource(ByteView bytes) : bytes_(bytes) {}
  uint64_t size() const override { return bytes_.size(); }
  void read(uint64_t offset, MutableBytes out) const override;

 private:
  ByteView bytes_;
};

}  // namespace ckptfs

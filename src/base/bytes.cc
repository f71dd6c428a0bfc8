#include "base/bytes.h"

#include <array>
#include <new>

#include "base/error.h"
#include "base/mutex.h"

namespace ckptfs {
namespace {

constexpr std::align_val_t kAlignment{64};
constexpr size_t kSmallestRecycled = 64 * kKiB;
constexpr size_t kRecycledClasses = 6;  // powers of two, 64 KiB to 2 MiB
constexpr size_t kSpareBytesPerClass = 8 * kMiB;

struct Spares {
  Mutex mutex;
  std::vector<uint8_t*> free GUARDED_BY(mutex);
};

// Null for sizes that are not recycled.
Spares* spares_for(size_t capacity) {
  // Never destroyed: buffers in other static objects may be released after it would be.
  static auto* const classes = new std::array<Spares, kRecycledClasses>;
  if (capacity < kSmallestRecycled) return nullptr;
  const size_t index = std::bit_width((capacity - 1) / kSmallestRecycled);
  return index < kRecycledClasses ? &(*classes)[index] : nullptr;
}

// Debian 12's glibc does not reuse a freed aligned block for another of the same size, so
// the heap keeps growing. Block-sized buffers are therefore aligned here, and the byte before
// each says by how much.
uint8_t* allocate_block_buffer(size_t capacity) {
  constexpr auto kStep = static_cast<size_t>(kAlignment);
  auto* start = static_cast<uint8_t*>(::operator new(capacity + kStep));
  const size_t skipped = kStep - reinterpret_cast<uintptr_t>(start) % kStep;
  start[skipped - 1] = static_cast<uint8_t>(skipped);
  return start + skipped;
}

void free_block_buffer(uint8_t* memory) {
  ::operator delete(memory - memory[-1]);
}

}  // namespace

Buffer::Buffer(size_t size) : size_(size) {
  size_t capacity = size;
  uint8_t* memory = nullptr;
  Spares* spares = spares_for(size);
  if (spares != nullptr) {
    capacity = std::bit_ceil(size);
    const Lock lock(spares->mutex);
    if (!spares->free.empty()) {
      memory = spares->free.back();
      spares->free.pop_back();
    }
  }
  if (memory == nullptr) {
    memory = spares != nullptr ? allocate_block_buffer(capacity)
                               : static_cast<uint8_t*>(::operator new(capacity, kAlignment));
  }
  memory_ = {memory, Release{capacity}};
}

void Buffer::Release::operator()(uint8_t* memory) const {
  Spares* spares = spares_for(capacity);
  if (spares == nullptr) return ::operator delete(memory, kAlignment);
  if (const Lock lock(spares->mutex); spares->free.size() * capacity < kSpareBytesPerClass) {
    spares->free.push_back(memory);
    return;
  }
  free_block_buffer(memory);
}

void Buffer::resize(size_t size) {
  if (size <= this->size()) {
    size_ = size;
    return;
  }
  Buffer grown(size);
  copy_bytes(view(), grown.data());
  std::memset(grown.data() + this->size(), 0, size - this->size());
  *this = std::move(grown);
}

Slice slice_of(Buffer buffer) {
  auto owner = std::make_shared<const Buffer>(std::move(buffer));
  return {owner, owner->view()};
}

size_t copy_slices(const Slices& slices, MutableBytes out) {
  size_t copied = 0;
  for (const Slice& slice : slices) {
    copy_bytes(slice.bytes, out.data() + copied);
    copied += slice.bytes.size();
  }
  return copied;
}

void MemorySource::read(uint64_t offset, MutableBytes out) const {
  if (offset > bytes_.size() || out.size() > bytes_.size() - offset) {
    fail(ERANGE, "read of {} bytes at {} passes the end", out.size(), offset);
  }
  copy_bytes(bytes_.subspan(offset, out.size()), out.data());
}

}  // namespace ckptfs

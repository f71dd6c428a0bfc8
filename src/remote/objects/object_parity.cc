#include "remote/objects/object_parity.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/parity.h"

namespace ckptfs::remote {
namespace {

constexpr uint64_t kLargestMendedObject = 256 * kMiB;

// For a remote in a folder, whose disk may refuse single sectors.
class ObjectInPieces final : public ByteSource {
 public:
  ObjectInPieces(ObjectStore& objects, std::string key) : objects_(objects), key_(std::move(key)) {}
  uint64_t size() const override { return kLargestMendedObject; }
  void read(uint64_t offset, MutableBytes out) const override {
    copy_bytes(objects_.get_range(key_, {offset, offset + out.size()}).view(), out.data());
  }

 private:
  ObjectStore& objects_;
  const std::string key_;
};

std::optional<Buffer> mended_copy(const ByteSource& damaged, ByteView parity, const Digest& name) {
  const Mending mending = mend_by_parity(damaged, parity, hash64(name.bytes));
  if (mending.lost_sectors > 0 || mending.size > kLargestMendedObject) return std::nullopt;
  Buffer bytes(mending.size);
  MendedSource(damaged, mending).read(0, bytes.span());
  if (Digest::of(bytes.view()) != name) return std::nullopt;
  return bytes;
}

}  // namespace

std::string parity_key(const Digest& name) {
  return fmt::format("parity/{}.parity", name.hex());
}

uint64_t put_parity(ObjectStore& objects, const Digest& name, ByteView bytes) {
  const Bytes parity = make_parity(MemorySource(bytes), hash64(name.bytes));
  objects.put(parity_key(name), parity);
  return parity.size();
}

ParityState check_parity(ObjectStore& objects, const Digest& name) {
  try {
    const Buffer parity = objects.get(parity_key(name), kParityLimit);
    if (is_whole_parity(parity.view(), hash64(name.bytes))) return ParityState::whole;
  } catch (const Error& error) {
    if (error.code() == ENOENT) return ParityState::missing;
    if (!error.is_unreadable()) throw;
  }
  return ParityState::damaged;
}

std::optional<Buffer> mend_object(ObjectStore& objects, const std::string& key,
                                  const Digest& name) {
  try {
    const Buffer parity = objects.get(parity_key(name), kParityLimit);
    try {
      const Buffer damaged = objects.get(key, kLargestMendedObject);
      return mended_copy(MemorySource(damaged.view()), parity.view(), name);
    } catch (const Error& error) {
      if (error.code() != EIO) throw;
    }
    return mended_copy(ObjectInPieces(objects, key), parity.view(), name);
  } catch (const Error& error) {
    if (!error.is_unreadable() && error.code() != ENOENT) throw;
    return std::nullopt;
  }
}

}  // namespace ckptfs::remote

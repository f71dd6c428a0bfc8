#include "store/blocks/block.h"

#include "base/hash.h"

namespace ckptfs {

uint64_t block_hash(DType dtype, ByteView bytes) {
  return hash64(bytes, static_cast<uint64_t>(dtype));
}

uint32_t payload_checksum(ByteView payload) {
  return static_cast<uint32_t>(hash64(payload));
}

}  // namespace ckptfs

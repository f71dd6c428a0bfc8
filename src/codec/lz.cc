#include "codec/lz.h"

#include <lz4.h>
#include <zstd.h>

#include <climits>

#include "base/error.h"
#include "codec/element.h"

namespace ckptfs::codec {

std::optional<Proposal> pack_lz4(ByteView bytes, size_t size_limit) {
  Scratch<char> packed(size_limit);
  const int size =
      LZ4_compress_default(text_of(bytes).data(), packed.data(), static_cast<int>(bytes.size()),
                           static_cast<int>(size_limit));
  if (size <= 0) return std::nullopt;
  Proposal proposal{.nanos = nanos::kPerLz4Byte * static_cast<double>(bytes.size())};
  proposal.out.raw(bytes_of({packed.data(), static_cast<size_t>(size)}));
  return proposal;
}

void unpack_lz4(ByteView packed, MutableBytes bytes) {
  const auto size = static_cast<int>(bytes.size());
  if (packed.empty() || packed.size() > INT_MAX ||
      LZ4_decompress_safe(text_of(packed).data(), reinterpret_cast<char*>(bytes.data()),
                          static_cast<int>(packed.size()), size) != size) {
    fail_damaged("a block's lz4 data does not give its {} bytes", size);
  }
}

void write_zstd(ByteView bytes, ByteView prefix, Proposal& proposal) {
  const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(),
                                                                     ZSTD_freeCCtx);
  if (!context) throw std::bad_alloc();
  // Level 1 has too small a hash table to remember a whole prefix.
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, prefix.empty() ? 1 : 3);
  ZSTD_CCtx_refPrefix(context.get(), prefix.data(), prefix.size());
  Scratch<uint8_t> frame(ZSTD_compressBound(bytes.size()));
  const size_t size =
      ZSTD_compress2(context.get(), frame.data(), frame.size(), bytes.data(), bytes.size());
  if (ZSTD_isError(size) != 0) fail(EIO, "cannot compress a block: {}", ZSTD_getErrorName(size));
  proposal.out.blob(frame.view().first(size));
  proposal.nanos += nanos::kPerZstdByte * static_cast<double>(bytes.size()) +
                    nanos::kPerZstdPackedByte * static_cast<double>(size);
}

void read_zstd(WireReader& in, ByteView prefix, MutableBytes bytes) {
  const ByteView frame = in.blob();
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(),
                                                                     ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  ZSTD_DCtx_refPrefix(context.get(), prefix.data(), prefix.size());
  if (ZSTD_decompressDCtx(context.get(), bytes.data(), bytes.size(), frame.data(), frame.size()) !=
      bytes.size()) {
    fail_damaged("a block's zstd data does not give its {} bytes", bytes.size());
  }
}

}  // namespace ckptfs::codec

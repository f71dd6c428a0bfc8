#include "base/wire.h"

#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>

#include "base/error.h"

namespace ckptfs {

void WireWriter::number(uint64_t value) {
  for (; value >= 0x80; value >>= 7) out_.push_back(static_cast<uint8_t>(value | 0x80));
  out_.push_back(static_cast<uint8_t>(value));
}

void WireWriter::signed_number(int64_t value) {
  number(static_cast<uint64_t>(value) << 1 ^ static_cast<uint64_t>(value >> 63));
}

void WireWriter::word(uint64_t value) {
  out_.resize(out_.size() + sizeof value);
  store(&out_[out_.size() - sizeof value], value);
}

void WireWriter::raw(ByteView bytes) {
  out_.insert(out_.end(), bytes.begin(), bytes.end());
}

void WireWriter::blob(ByteView bytes) {
  number(bytes.size());
  raw(bytes);
}

uint64_t WireReader::number() {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const uint8_t byte = raw(1)[0];
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  fail_damaged("a stored number is too long");
}

int64_t WireReader::signed_number() {
  const uint64_t zigzag = number();
  return static_cast<int64_t>(zigzag >> 1 ^ (0 - (zigzag & 1)));
}

uint64_t WireReader::word() {
  return load<uint64_t>(raw(sizeof(uint64_t)).data());
}

ByteView WireReader::raw(uint64_t size) {
  if (size > rest_.size()) fail_damaged("a stored record ends early");
  const ByteView taken = rest_.first(size);
  rest_ = rest_.subspan(size);
  return taken;
}

size_t WireReader::count() {
  const uint64_t items = number();
  if (items > rest_.size()) fail_damaged("a stored list is longer than its record");
  return items;
}

Bytes compress_metadata(ByteView bytes) {
  Bytes frame(ZSTD_compressBound(bytes.size()));
  const std::unique_ptr<ZSTD_CCtx, size_t (*)(ZSTD_CCtx*)> context(ZSTD_createCCtx(),
                                                                   ZSTD_freeCCtx);
  if (!context) fail(ENOMEM, "cannot compress: out of memory");
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
  const size_t size =
      ZSTD_compress2(context.get(), frame.data(), frame.size(), bytes.data(), bytes.size());
  if (ZSTD_isError(size) != 0) fail(ENOMEM, "cannot compress: {}", ZSTD_getErrorName(size));
  frame.resize(size);
  return frame;
}

Bytes decompress_metadata(ByteView frame, uint64_t size_limit) {
  const uint64_t size = ZSTD_getFrameContentSize(frame.data(), frame.size());
  if (size > size_limit) fail_damaged("a compressed record states no usable size");
  // The stated size may be damaged, so memory is taken only as the frame proves to need it.
  for (uint64_t room = kMiB + 16 * frame.size();; room *= 4) {
    Bytes bytes(std::min(size, room));
    const size_t result = ZSTD_decompress(bytes.data(), bytes.size(), frame.data(), frame.size());
    if (result == size) return bytes;
    if (room >= size || ZSTD_getErrorCode(result) != ZSTD_error_dstSize_tooSmall) {
      fail_damaged("a compressed record does not decode");
    }
  }
}

}  // namespace ckptfs

#pragma once

// Blocks of bf16 or f16 values that are f32 values rounded to nearest, ties to even. Thread-safe.

#include "codec/codec.h"

namespace ckptfs::codec {

// `out` takes two bytes for each value. Every NaN becomes the quiet one.
void narrow_from_f32(DType dtype, ByteView values, MutableBytes out);

// Where a block's values lie in the two f32 blocks that it is cast from.
struct CastSource {
  ByteView base;
  size_t base_first = 0;  // the element that becomes the block's first
  ByteView extra;         // may be empty
  size_t extra_end = 0;   // the element after the one that becomes the block's last
};

// Values that are not the cast are put right by a delta. Nothing if that is too large to pay.
std::optional<Encoded> encode_cast(DType dtype, ByteView block, const CastSource& source);
void decode_cast(DType dtype, ByteView payload, ByteView base, ByteView extra, MutableBytes block);

}  // namespace ckptfs::codec

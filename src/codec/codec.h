#pragma once

// Turns one block of values into bytes and back, exactly. Every function is thread-safe, keeps no
// state between calls and needs no alignment.

#include <optional>

#include "base/bytes.h"
#include "base/dtype.h"

namespace ckptfs::codec {

// The most elements in a block. Equal for all types, so that a tensor and its cast line up.
inline constexpr size_t kBlockElements = size_t{1} << 18;

// The numbers are part of the store format.
enum class Coding : uint8_t {
  raw = 0,
  lz4 = 1,
  dense = 2,
  sparse_delta = 3,
  dense_delta = 4,
  patch = 5,          // a delta for DType::bytes whose content has moved
  retyped_delta = 6,  // a delta for DType::bytes that turn out to be numbers
  cast = 7,           // 16-bit values rounded from f32 blocks; see cast.h
  low_rank = 8,       // a delta that is a product of thin factors
  scaled = 9,         // a delta that scales rows or columns
  factored = 10,      // no base: magnitudes are about a row's factor times a column's
};

std::string_view name_of(Coding coding);
// Throws a damage error for a number that names no coding.
Coding coding_from_number(uint64_t number);

// Where a block lies in its tensor. Only the type is needed again for decoding.
struct BlockShape {
  DType dtype = DType::bytes;
  uint64_t row_elements = 0;  // 0: no rows, or unknown
  uint64_t first_column = 0;  // of the block's first element
};

struct Encoded {
  Coding coding = Coding::raw;
  Bytes payload;
  // Modelled decoding work, in the units of dense_cost(). It depends on the payload alone.
  uint32_t cost = 0;
};

// The modelled work of decoding a typical dense block of this type and size, in microseconds.
uint32_t dense_cost(DType dtype, size_t block_bytes);

// A block holds 1 to kBlockElements whole elements, and its base is of the same size.

// The smallest coding that needs no base.
Encoded encode_alone(const BlockShape& shape, ByteView block);
// The smallest delta, or nothing when the block is about as small without one, or when the delta
// would not save `least_saving` bytes.
std::optional<Encoded> encode_delta(const BlockShape& shape, ByteView block, ByteView base,
                                    double least_saving = 0);

// The payload's size, guessed from a sample, far quicker than encoding.
size_t estimate_alone(const BlockShape& shape, ByteView block);

// Decodes into `block`, which for a delta holds the base on entry, so that a chain is applied in
// place. A malformed payload gives a damage error or wrong values, never an access out of bounds.
// `extra` is the second block that some codings need. A cast is decoded by decode_cast() instead.
void decode(Coding coding, DType dtype, ByteView payload, MutableBytes block, ByteView extra = {});

}  // namespace ckptfs::codec

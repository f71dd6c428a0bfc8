#pragma once

#include <functional>

#include "base/bytes.h"
#include "base/dtype.h"

namespace ckptfs::formats {

// Takes some entries of a sparse array: row-major positions, and a stored value for each.
using EntryVisitor = std::function<void(std::span<const uint64_t> positions, ByteView values)>;

// How many entries a reader hands over at a time.
inline constexpr uint64_t kEntryBatch = uint64_t{1} << 15;

// Holds every value of every integer type, and sums of them.
__extension__ using WideInteger = __int128;

// `type` is an integer type, or boolean.
inline WideInteger load_integer(DType type, const uint8_t* from) {
  switch (type) {
    case DType::i64:
      return load<int64_t>(from);
    case DType::i32:
      return load<int32_t>(from);
    case DType::i16:
      return load<int16_t>(from);
    case DType::i8:
      return load<int8_t>(from);
    case DType::u64:
      return load<uint64_t>(from);
    case DType::u32:
      return load<uint32_t>(from);
    case DType::u16:
      return load<uint16_t>(from);
    default:
      return *from;
  }
}

inline bool can_index(DType type) {
  return !is_float(type) && type != DType::bytes && type != DType::boolean;
}

}  // namespace ckptfs::formats

#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace ckptfs {

// Element types. The numbers are part of the store format.
enum class DType : uint8_t {
  bytes = 0,  // not a tensor, or a type that ckptfs does not know
  f64 = 1,
  f32 = 2,
  f16 = 3,
  bf16 = 4,
  f8_e4m3 = 5,
  f8_e5m2 = 6,
  i64 = 7,
  i32 = 8,
  i16 = 9,
  i8 = 10,
  u64 = 11,
  u32 = 12,
  u16 = 13,
  u8 = 14,
  boolean = 15,
};
inline constexpr size_t kDTypeCount = 16;

size_t size_of(DType type);
bool is_float(DType type);
std::string_view name_of(DType type);
// Throws a damage error for a number that names no type.
DType dtype_from_number(uint64_t number);

}  // namespace ckptfs

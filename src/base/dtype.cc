#include "base/dtype.h"

#include <array>

#include "base/error.h"

namespace ckptfs {
namespace {

struct TypeFacts {
  std::string_view name;
  size_t size;
};

constexpr std::array<TypeFacts, kDTypeCount> kTypeFacts{{
    {"bytes", 1},
    {"f64", 8},
    {"f32", 4},
    {"f16", 2},
    {"bf16", 2},
    {"f8_e4m3", 1},
    {"f8_e5m2", 1},
    {"i64", 8},
    {"i32", 4},
    {"i16", 2},
    {"i8", 1},
    {"u64", 8},
    {"u32", 4},
    {"u16", 2},
    {"u8", 1},
    {"bool", 1},
}};

}  // namespace

size_t size_of(DType type) {
  return kTypeFacts[static_cast<size_t>(type)].size;
}

bool is_float(DType type) {
  return type >= DType::f64 && type <= DType::f8_e5m2;
}

std::string_view name_of(DType type) {
  return kTypeFacts[static_cast<size_t>(type)].name;
}

DType dtype_from_number(uint64_t number) {
  if (number >= kDTypeCount) fail_damaged("unknown element type {}", number);
  return static_cast<DType>(number);
}

}  // namespace ckptfs

#include "base/dtype.h"

#include <gtest/gtest.h>

#include "base/text.h"
#include "support/files.h"

namespace ckptfs {
namespace {

TEST(DType, KeepsItsStoredNumbers) {
  const auto names =
      split("bytes f64 f32 f16 bf16 f8_e4m3 f8_e5m2 i64 i32 i16 i8 u64 u32 u16 u8 bool", ' ');
  const std::vector<size_t> sizes{1, 8, 4, 2, 2, 1, 1, 8, 4, 2, 1, 8, 4, 2, 1, 1};
  ASSERT_EQ(names.size(), kDTypeCount);
  for (size_t number = 0; number < kDTypeCount; ++number) {
    const DType type = dtype_from_number(number);
    EXPECT_EQ(name_of(type), names[number]);
    EXPECT_EQ(size_of(type), sizes[number]);
    EXPECT_EQ(is_float(type), names[number].find('f') != std::string_view::npos);
  }
}

TEST(DType, AnUnknownNumberIsDamage) {
  EXPECT_EQ(test::errno_of([] { dtype_from_number(kDTypeCount); }), EBADMSG);
  EXPECT_EQ(test::errno_of([] { dtype_from_number(256); }), EBADMSG);
}

}  // namespace
}  // namespace ckptfs

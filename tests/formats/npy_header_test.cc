#include "formats/npy.h"

#include <gtest/gtest.h>

#include "support/files.h"

namespace ckptfs::formats {
namespace {

std::string npy_text(DType type, const std::vector<uint64_t>& shape) {
  return std::string(text_of(npy_header(type, shape)));
}

TEST(NpyHeader, EqualsWhatNumPyWrites) {
  std::string expected("\x93NUMPY\x01\x00\x76\x00", 10);
  expected += "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }";
  expected.resize(127, ' ');
  EXPECT_EQ(npy_text(DType::f32, {2, 3}), expected + '\n');
}

TEST(NpyHeader, SpellsTypesAndShortShapes) {
  EXPECT_NE(npy_text(DType::boolean, {}).find("'|b1', 'fortran_order': False, 'shape': ()"),
            std::string::npos);
  EXPECT_NE(npy_text(DType::i64, {0}).find("'<i8', 'fortran_order': False, 'shape': (0,)"),
            std::string::npos);
  EXPECT_NE(npy_text(DType::bytes, {1}).find("'|u1'"), std::string::npos);
  EXPECT_EQ(test::errno_of([] { npy_text(DType::bf16, {1}); }), EINVAL);
}

}  // namespace
}  // namespace ckptfs::formats

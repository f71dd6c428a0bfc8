#include "formats/elements.h"

#include <gtest/gtest.h>

#include <array>
#include <random>

#include "support/files.h"

namespace ckptfs::formats {
namespace {

// Holds one tensor, and fails the test on a read outside of it.
class TensorBytes final : public ByteSource {
 public:
  explicit TensorBytes(const Tensor& tensor)
      : tensor_(tensor), bytes_(test::random_bytes(tensor.span(), 1)) {}

  uint64_t size() const override { return tensor_.offset + bytes_.size(); }
  void read(uint64_t offset, MutableBytes out) const override {
    ASSERT_GE(offset, tensor_.offset);
    MemorySource(bytes_).read(offset - tensor_.offset, out);
    ++reads;
    bytes_read += out.size();
    largest_read = std::max(largest_read, out.size());
  }

  void expect_elements(uint64_t first, uint64_t count) const {
    const size_t width = size_of(tensor_.dtype);
    Bytes actual(count * width);
    read_elements(*this, tensor_, first, actual);
    for (uint64_t i = 0; i < count; ++i) {
      ASSERT_EQ(std::memcmp(&actual[i * width], &bytes_[position_of(first + i) * width], width), 0)
          << first + i;
    }
  }

  mutable size_t reads = 0;
  mutable size_t bytes_read = 0;
  mutable size_t largest_read = 0;

 private:
  uint64_t position_of(uint64_t element) const {
    if (tensor_.strides.empty()) return element;
    uint64_t position = 0;
    for (size_t axis = tensor_.shape.size(); axis-- > 0; element /= tensor_.shape[axis]) {
      position += element % tensor_.shape[axis] * tensor_.strides[axis];
    }
    return position;
  }

  Tensor tensor_;
  Bytes bytes_;
};

TEST(Elements, AnyRangeOfAnyViewComesOutRowMajor) {
  constexpr std::array kTypes{DType::u8, DType::bf16, DType::f32, DType::i64};
  std::mt19937_64 random(7);
  for (int round = 0; round < 1000; ++round) {
    SCOPED_TRACE(round);
    Tensor tensor{.dtype = kTypes[random() % kTypes.size()], .offset = random() % 9};
    for (int axis = 0; axis < round % 5; ++axis) {
      tensor.shape.push_back(1 + random() % 6);
      if (round % 7 != 0) tensor.strides.push_back(random() % (random() % 4 == 0 ? 3000 : 8));
    }
    const TensorBytes file(tensor);
    const uint64_t first = random() % tensor.elements();
    file.expect_elements(first, random() % (tensor.elements() - first + 1));
    file.expect_elements(0, tensor.elements());
  }
}

TEST(Elements, ATransposedTensorTakesFewBoundedReads) {
  const TensorBytes file({.dtype = DType::f32, .shape = {1001, 999}, .strides = {1, 1001}});
  file.expect_elements(0, 1001UL * 999);
  EXPECT_LE(file.largest_read, kMiB);
  EXPECT_LE(file.reads, 10U);
}

TEST(Elements, LargeGapsAreNotRead) {
  const TensorBytes file({.dtype = DType::f32, .shape = {100, 8}, .strides = {10000, 1}});
  file.expect_elements(0, 800);
  EXPECT_EQ(file.bytes_read, 3200U);
}

TEST(Elements, RequestsOutsideTheTensorAreRefused) {
  const Tensor tensor{.dtype = DType::f32, .shape = {2}};
  const Bytes file(64);
  Bytes out(8);
  EXPECT_EQ(test::errno_of([&] { read_elements(MemorySource(file), tensor, 1, out); }), EINVAL);
  EXPECT_EQ(test::errno_of([&] { read_elements(MemorySource(file), tensor, 0, {out.data(), 3}); }),
            EINVAL);
}

}  // namespace
}  // namespace ckptfs::formats

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "formats/layout.h"
#include "support/files.h"

namespace ckptfs::formats {
namespace {

float last_value_of(const Bytes& file, const Layout& layout, std::string_view name) {
  const auto tensor = std::ranges::find(layout.tensors, name, &Tensor::name);
  if (tensor == layout.tensors.end() || tensor->dtype != DType::f32) return -1;
  return load<float>(&file.at(tensor->offset + tensor->span() - sizeof(float)));
}

TEST(Hdf5, FindsTheDatasetsOfBothKindsOfGroup) {
  for (const char* fixture : {"keras/earliest.h5", "keras/latest.h5"}) {
    const Bytes file = test::read_fixture(fixture);
    const Layout layout = inspect(MemorySource(file));
    EXPECT_EQ(layout.problem, "");
    ASSERT_EQ(layout.tensors.size(), 12) << fixture;
    EXPECT_EQ(last_value_of(file, layout, "layers.11"), 11) << fixture;
  }
}

TEST(Hdf5, AFileThatGrewAfterItsLastFlushWasNotClosed) {
  Bytes file = test::read_fixture("keras/earliest.h5");
  file.resize(file.size() + 100);
  EXPECT_TRUE(inspect(MemorySource(file)).truncated);
}

TEST(Onnx, FindsRawAndListedFloats) {
  const Bytes file = test::read_fixture("onnx/model.onnx");
  const Layout layout = inspect(MemorySource(file));
  EXPECT_EQ(layout.problem, "");
  ASSERT_EQ(layout.tensors.size(), 3);
  EXPECT_EQ(last_value_of(file, layout, "raw"), 5);
  EXPECT_EQ(last_value_of(file, layout, "listed"), 5);
  EXPECT_EQ(layout.tensors[1].dtype, DType::f16);
  EXPECT_EQ(layout.tensors[1].shape, (std::vector<uint64_t>{2, 3}));
}

TEST(Onnx, OtherBytesAreNotTakenForIt) {
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    Bytes file{0x08, 0x07};
    for (int i = 0; i < 100; ++i) file.push_back(random());
    ASSERT_NE(inspect(MemorySource(file)).format, "onnx") << round;
  }
}

class ExportedFile : public testing::TestWithParam<const char*> {};

TEST_P(ExportedFile, IsTruncatedWhenCutShort) {
  const Bytes file = test::read_fixture(GetParam());
  const Layout whole = inspect(MemorySource(file));
  EXPECT_FALSE(whole.truncated);
  EXPECT_FALSE(whole.tensors.empty());
  for (size_t size = 24; size < file.size(); size += 1 + file.size() / 300) {
    ASSERT_TRUE(inspect(MemorySource({file.data(), size})).truncated) << size;
  }
}

TEST_P(ExportedFile, YieldsOnlyTensorsInsideItWhenDamaged) {
  const Bytes whole = test::read_fixture(GetParam());
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    Bytes file = whole;
    for (int i = 0; i < 8; ++i) file[random() % file.size()] = random();
    for (const Tensor& tensor : inspect(MemorySource(file)).tensors) {
      ASSERT_LE(tensor.offset + tensor.span(), file.size());
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Hdf5AndOnnx, ExportedFile,
                         testing::Values("keras/earliest.h5", "keras/latest.h5", "keras/legacy.h5",
                                         "keras/model.keras", "onnx/model.onnx"));

}  // namespace
}  // namespace ckptfs::formats

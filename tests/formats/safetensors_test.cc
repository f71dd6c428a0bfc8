#include "formats/safetensors.h"

#include <gtest/gtest.h>

#include <random>

#include "base/error.h"
#include "support/checkpoints.h"
#include "support/files.h"

namespace ckptfs::formats {
namespace {

using Shape = std::vector<uint64_t>;

Bytes file_with_header(std::string_view header, size_t data_size) {
  Bytes file(8 + header.size() + data_size);
  store<uint64_t>(file.data(), header.size());
  std::memcpy(&file[8], header.data(), header.size());
  return file;
}

Layout inspect_header(std::string_view header, size_t data_size) {
  return inspect(MemorySource(file_with_header(header, data_size)));
}

Bytes two_tensor_file() {
  return test::safetensors_bytes({test::random_weights("w", DType::f32, {4, 3, 2}, 1),
                                  test::random_weights("b", DType::bf16, {5}, 2)});
}

// A header made of a prefix and endless copies of `filler`, that takes no memory.
class EndlessHeader final : public ByteSource {
 public:
  EndlessHeader(std::string_view prefix, char filler, uint64_t length)
      : head_(file_with_header(prefix, 0)), filler_(filler), length_(length) {
    store(head_.data(), length);
  }

  uint64_t size() const override { return 8 + length_; }
  void read(uint64_t offset, MutableBytes out) const override {
    bytes_read += out.size();
    std::memset(out.data(), filler_, out.size());
    if (offset < head_.size())
      std::memcpy(out.data(), &head_[offset], std::min(out.size(), head_.size() - offset));
  }

  mutable uint64_t bytes_read = 0;

 private:
  Bytes head_;
  char filler_;
  uint64_t length_;
};

TEST(Safetensors, FindsTensorsAndRegions) {
  const std::string header = R"({"__metadata__":{"dtype":"x","shape":"y"},
    "b\u00e9":{"shape":[],"extra":[{"shape":[9]}],"data_offsets":[24,32],"dtype":"I64"},
    "none":{"dtype":"F16","shape":[0,7],"data_offsets":[32,32]},
    "w":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]}}   )";
  const uint64_t data = 8 + header.size();
  const Layout expected{
      .format = "safetensors",
      .tensors = {{.name = "b\u00e9", .dtype = DType::i64, .offset = data + 24},
                  {.name = "none", .dtype = DType::f16, .shape = {0, 7}, .offset = data + 32},
                  {.name = "w", .dtype = DType::f32, .shape = {2, 3}, .offset = data}},
      .regions = {{"w", DType::f32, data, 24, 3}, {"b\u00e9", DType::i64, data + 24, 8, 0}}};
  EXPECT_EQ(inspect_header(header, 32), expected);
}

TEST(Safetensors, KnowsEveryTypeByItsOfficialName) {
  const std::map<std::string, std::string> names{
      {"F64", "f64"},         {"F32", "f32"},         {"F16", "f16"},  {"BF16", "bf16"},
      {"F8_E4M3", "f8_e4m3"}, {"F8_E5M2", "f8_e5m2"}, {"I64", "i64"},  {"I32", "i32"},
      {"I16", "i16"},         {"I8", "i8"},           {"U64", "u64"},  {"U32", "u32"},
      {"U16", "u16"},         {"U8", "u8"},           {"BOOL", "bool"}};
  for (const auto& [official, ours] : names) {
    const std::string header =
        fmt::format(R"({{"t":{{"dtype":"{}","shape":[0],"data_offsets":[0,0]}}}})", official);
    const Layout layout = inspect_header(header, 0);
    EXPECT_EQ(name_of(layout.tensors.at(0).dtype), ours);
    EXPECT_TRUE(text_of(safetensors_header(layout.tensors)).substr(8).starts_with(header));
  }
}

TEST(Safetensors, UnknownTypesAreBytesAndAreWrittenBackWherePossible) {
  const Layout layout = inspect_header(R"({"c":{"dtype":"C64","shape":[2,3],"data_offsets":[0,48]},
    "q":{"dtype":"F4","shape":[2,4],"data_offsets":[48,52]},
    "n":{"dtype":"NEW","shape":[2,3],"data_offsets":[52,55]}})",
                                       55);
  ASSERT_EQ(layout.regions.size(), 3U);
  EXPECT_EQ(layout.tensors[0].dtype, DType::bytes);
  EXPECT_EQ(layout.tensors[0].shape, (Shape{2, 24}));
  EXPECT_EQ(layout.tensors[1].shape, (Shape{2, 2}));
  EXPECT_EQ(layout.tensors[2].shape, (Shape{3}));
  EXPECT_EQ(layout.tensors[2].foreign_type, "NEW");
  const std::string written(text_of(safetensors_header(layout.tensors)));
  for (const char* part :
       {R"("C64","shape":[2,3])", R"("F4","shape":[2,4])", R"("U8","shape":[3])"}) {
    EXPECT_NE(written.find(part), std::string::npos) << part;
  }
}

TEST(Safetensors, OtherFilesAreNotRecognized) {
  for (const std::string_view text : {"", "{}", R"({"step": {"a": 1}})", "12345678{\"a\":1}"}) {
    EXPECT_EQ(inspect(MemorySource(bytes_of(text))), Layout{}) << text;
  }
  EXPECT_EQ(inspect(MemorySource(Bytes(4096))), Layout{});
  EXPECT_EQ(inspect_header("{}", 0), Layout{.format = "safetensors"});
}

TEST(Safetensors, EveryCutIsTruncatedAndKeepsTheWholeTensors) {
  const Bytes file = two_tensor_file();
  EXPECT_FALSE(inspect(MemorySource(file)).truncated);
  for (size_t size = 9; size < file.size(); ++size) {
    const Layout layout = inspect(MemorySource({file.data(), size}));
    EXPECT_TRUE(layout.truncated) << size;
    EXPECT_NE(layout.problem, "");
    EXPECT_EQ(layout.tensors.size(), size >= file.size() - 10 ? 1U : 0U) << size;
  }
}

TEST(Safetensors, AMalformedEntryIsNamedAndCostsOnlyItself) {
  for (
      const char* entry :
      {"1", "null", "[]", "[[1],{}]", "{}", R"({"dtype":"U8","data_offsets":[0,1]})",
       R"({"dtype":8,"shape":[1],"data_offsets":[0,1]})",
       R"({"dtype":"U8","shape":1,"data_offsets":[0,1]})",
       R"({"dtype":"U8","shape":[-1],"data_offsets":[0,1]})",
       R"({"dtype":"U8","shape":[[1]],"data_offsets":[0,1]})",
       R"({"dtype":"U8","shape":[1.0],"data_offsets":[0,1]})",
       R"({"dtype":"U8","shape":[2],"data_offsets":[0,1]})",
       R"({"dtype":"U8","shape":[1],"data_offsets":[1,0]})",
       R"({"dtype":"U8","shape":[1],"data_offsets":[0,1,2]})",
       R"({"dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0]})",
       R"({"dtype":"U8","shape":[1],"data_offsets":[18446744073709551614,18446744073709551615]})"}) {
    const Layout layout = inspect_header(
        fmt::format(R"({{"bad":{},"good":{{"dtype":"U8","shape":[1],"data_offsets":[1,2]}}}})",
                    entry),
        2);
    ASSERT_EQ(layout.tensors.size(), 1U) << entry;
    EXPECT_EQ(layout.tensors[0].name, "good");
    EXPECT_NE(layout.problem.find("'bad'"), std::string::npos) << entry;
  }
}

TEST(Safetensors, InvalidJsonIsPlaced) {
  EXPECT_EQ(inspect_header(R"({"a"?})", 0).problem, "its header is not valid JSON at byte 12");
}

TEST(Safetensors, DamagedHeadersKeepTheLayoutsPromises) {
  const Bytes good = two_tensor_file();
  constexpr std::string_view kLetters = "0123456789{}[],:\"-e \xff";
  std::mt19937_64 random(1);
  for (int round = 0; round < 5000; ++round) {
    Bytes file = good;
    for (int i = 0; i <= round % 3; ++i)
      file[random() % 128] = kLetters[random() % kLetters.size()];
    const Layout layout = inspect(MemorySource(file));
    for (const Tensor& tensor : layout.tensors)
      ASSERT_LE(tensor.offset + tensor.span(), file.size());
    uint64_t end = 0;
    for (const Region& region : layout.regions) {
      ASSERT_GE(region.offset, end);
      end = region.offset + region.size;
    }
    ASSERT_LE(end, file.size());
  }
}

TEST(Safetensors, HeadersPastALimitAreDroppedEarly) {
  const auto expect_refused = [](const EndlessHeader& file, uint64_t most_read) {
    EXPECT_NE(inspect(file).problem.find("limit"), std::string::npos);
    EXPECT_LE(file.bytes_read, most_read);
  };
  expect_refused({R"({"a":)", ' ', kMaxSafetensorsHeader + 1}, kKiB);
  expect_refused({R"({"a":)", '\n', kMaxSafetensorsHeader}, kMaxSafetensorsString / 8 + kMiB);
  expect_refused({R"({"a":)", '[', kMaxSafetensorsHeader}, kMiB);
  expect_refused({R"({"__metadata__":{"a":")", 'x', kMaxSafetensorsHeader},
                 kMaxSafetensorsString + kMiB);
}

TEST(Safetensors, WrittenHeadersAreAlignedAndKeepOddNames) {
  const std::vector<Tensor> tensors{
      {.name = std::string("a\"\\\n\0/", 6), .dtype = DType::u8, .shape = {0}}};
  const Bytes header = safetensors_header(tensors, {{"format", "pt"}});
  EXPECT_EQ(header.size() % 8, 0U);
  EXPECT_TRUE(text_of(header).substr(8).starts_with(R"({"__metadata__":{"format":"pt"},)"));
  EXPECT_EQ(inspect(MemorySource(header)).tensors.at(0).name, tensors[0].name);
}

TEST(Safetensors, TheWriterRefusesTakenNames) {
  EXPECT_EQ(
      test::errno_of([] { safetensors_header(std::vector<Tensor>{{.name = "a"}, {.name = "a"}}); }),
      EINVAL);
  EXPECT_EQ(
      test::errno_of([] { safetensors_header(std::vector<Tensor>{{.name = "__metadata__"}}); }),
      EINVAL);
}

}  // namespace
}  // namespace ckptfs::formats

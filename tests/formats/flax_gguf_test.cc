#include <gtest/gtest.h>

#include <map>
#include <random>

#include "base/error.h"
#include "formats/flax.h"
#include "formats/gguf.h"
#include "formats/reader.h"
#include "support/files.h"

namespace ckptfs::formats {
namespace {

using namespace std::string_literals;

Layout layout_of_text(const std::string& file) {
  return inspect(MemorySource(bytes_of(file)));
}

// One "TYPE 2 3" for each name.
std::map<std::string, std::string> types_and_shapes(const Layout& layout) {
  std::map<std::string, std::string> table;
  for (const Tensor& tensor : layout.tensors) {
    std::string& line = table[tensor.name];
    line = tensor.foreign_type.empty() ? name_of(tensor.dtype) : tensor.foreign_type;
    for (const uint64_t extent : tensor.shape) line += fmt::format(" {}", extent);
  }
  return table;
}

void expect_counting_floats(const Bytes& file, const Tensor& tensor, size_t first = 0) {
  ASSERT_EQ(tensor.dtype, DType::f32);
  for (size_t i = 0; i < tensor.elements(); ++i) {
    ASSERT_EQ(load<float>(&file[tensor.offset + 4 * i]), static_cast<float>(first + i));
  }
}

void expect_turned_down(const std::string& file, std::string_view reason) {
  const Layout layout = layout_of_text(file);
  EXPECT_NE(layout.problem.find(reason), std::string::npos) << layout.problem;
  EXPECT_FALSE(layout.truncated) << reason;
}

// The entry {"w": uint8[1]}.
std::string flax_entry() {
  return "\xa1w\xc7\x0c\x01\x93\x91\x01\xa5uint8\xc4\x01!";
}

std::string gguf_number(uint64_t value, size_t size = 8) {
  return {reinterpret_cast<const char*>(&value), size};
}

std::string gguf_text(const std::string& text) {
  return gguf_number(text.size()) + text;
}

std::string gguf_start(uint64_t tensors, uint64_t keys) {
  return "GGUF" + gguf_number(3, 4) + gguf_number(tensors) + gguf_number(keys);
}

TEST(Flax, FindsArraysAndScalarsAmongOtherValues) {
  const Bytes file = test::read_fixture("flax/state.msgpack");
  const Layout layout = inspect(MemorySource(file));
  EXPECT_EQ(layout.format, "flax");
  EXPECT_EQ(layout.problem, "");
  const std::map<std::string, std::string> expected{{"params.dense.kernel", "f32 11 27"},
                                                    {"params.dense.bias", "bf16 27"},
                                                    {"opt_state.0.count", "i32"},
                                                    {"opt_state.0.rate", "f64"},
                                                    {"empty", "f16 0 3"},
                                                    {"waves", "C64 2 24"}};
  ASSERT_EQ(types_and_shapes(layout), expected);
  expect_counting_floats(file, layout.tensors[0]);
  EXPECT_EQ(load<double>(&file[layout.tensors[3].offset]), 0.5);
}

TEST(Flax, KeepsThePathThroughListsAndIntegerKeys) {
  const Layout layout = inspect(MemorySource(test::read_fixture("flax/lists.msgpack")));
  ASSERT_EQ(layout.tensors.size(), 2U);
  EXPECT_EQ(layout.tensors[1].name, "layers.1.5");
  const std::vector<Key> path{
      {Key::Kind::text, "layers"}, {Key::Kind::position, "1"}, {Key::Kind::integer, "5"}};
  EXPECT_EQ(layout.tensors[1].path, path);
}

TEST(Flax, FindsEachPieceOfAChunkedArray) {
  const Bytes file = test::read_fixture("flax/chunked.msgpack");
  const Layout layout = inspect(MemorySource(file));
  const std::map<std::string, std::string> expected{{"params.kernel.chunks.0", "f32 200"},
                                                    {"params.kernel.chunks.1", "f32 97"},
                                                    {"params.bias", "bf16 27"}};
  ASSERT_EQ(types_and_shapes(layout), expected);
  expect_counting_floats(file, layout.tensors[1], 200);
}

TEST(Flax, KeepsTheNameOfATypeThatItDoesNotKnow) {
  std::string entry = flax_entry();
  entry.replace(entry.find("uint8"), 5, "uint4");
  EXPECT_EQ(types_and_shapes(layout_of_text("\x81" + entry)).at("w"), "uint4 1");
}

TEST(Flax, FindsAnArrayThatStartsFarBeyondTheHead) {
  const std::string notes = "\xadtraining_note\xda\x80\x00"s + std::string(0x8000, 'x');
  EXPECT_EQ(layout_of_text("\x82" + notes + flax_entry()).tensors.size(), 1U);
  expect_turned_down("\x81" + notes, "no Flax array");
}

TEST(Flax, LeavesRandomBytesAndOtherSmallMsgpackAlone) {
  Bytes noise = test::random_bytes(20'000 + kHeadSize, 1);
  for (size_t i = 0; i < 20'000; ++i) {
    Bytes head(&noise[i], &noise[i + kHeadSize]);
    head[0] = 0x81 + i % 15;  // a map with a text key, the hardest case
    head[1] = 0xa0 + i % 32;
    ASSERT_FALSE(is_flax(head)) << i;
  }
  EXPECT_EQ(layout_of_text("\x81\xadlearning_rate\x01"), Layout());
}

TEST(Flax, TurnsDownWhatIsWrongOrOverALimit) {
  const std::string start = "\x82" + flax_entry();
  std::string wrong_shape = flax_entry();
  wrong_shape[7] = 2;
  expect_turned_down(start + wrong_shape, "not what Flax writes");
  expect_turned_down(start + "\xa1k\xc1", "starts no msgpack value");
  expect_turned_down(start + "\xa1k\x01.", "other bytes follow");
  expect_turned_down(start + "\xa1k" + std::string(100'000, '\x91'), "nests over");
  expect_turned_down(start + "\xdb\xff\xff\xff\xff", "a name is over the limit");
  expect_turned_down(start + "\xa1k\xdd\xff\xff\xff\xff" + std::string(kMaxFlaxValues, '\x01'),
                     "values");
}

TEST(Gguf, FindsPlainAndQuantizedTensors) {
  const Bytes file = test::read_fixture("gguf/model.gguf");
  const Layout layout = inspect(MemorySource(file));
  EXPECT_EQ(layout.format, "gguf");
  EXPECT_EQ(layout.problem, "");
  const std::map<std::string, std::string> expected{{"token_embd.weight", "f32 11 27"},
                                                    {"blk.0.attn_q.weight", "Q8_0 3 68"},
                                                    {"blk.0.attn_k.weight", "bf16 2 5"},
                                                    {"output_norm.weight", "f16 7"}};
  ASSERT_EQ(types_and_shapes(layout), expected);
  expect_counting_floats(file, layout.tensors[0]);
}

TEST(Gguf, KnowsTheNameAndSizeOfEveryType) {
  const Bytes file = test::read_fixture("gguf/every-type.gguf");
  const Layout layout = inspect(MemorySource(file));
  ASSERT_EQ(layout.tensors.size(), 33U);
  uint64_t end = layout.tensors[0].offset;  // this file has no padding
  for (const Tensor& tensor : layout.tensors) {
    std::string type(tensor.foreign_type.empty() ? name_of(tensor.dtype) : tensor.foreign_type);
    EXPECT_STRCASEEQ(type.c_str(), tensor.name.c_str());
    EXPECT_EQ(tensor.offset, end) << tensor.name;
    end = tensor.offset + tensor.span();
  }
  EXPECT_EQ(end, file.size());
}

TEST(Gguf, TurnsDownWhatIsWrongOrOverALimit) {
  const std::string key = gguf_start(0, 1) + gguf_text("k");
  std::string nested = key + gguf_number(9, 4);
  for (size_t i = 0; i <= kMaxGgufDepth; ++i) nested += gguf_number(9, 4) + gguf_number(1);
  const std::string tensor = gguf_start(1, 0) + gguf_text("w") + gguf_number(1, 4) + gguf_number(5);
  const std::string data(64, '\0');
  expect_turned_down("GGUF\0\0\0\3"s, "little-endian");
  expect_turned_down(gguf_start(UINT64_MAX, 0), "entries");
  expect_turned_down(key + gguf_number(13, 4), "unknown type 13");
  expect_turned_down(nested, "nests over");
  expect_turned_down(gguf_start(0, 1) + gguf_text("general.alignment") + gguf_number(4),
                     "alignment");
  expect_turned_down(tensor + gguf_number(999, 4) + data, "type 999 of 'w'");
  expect_turned_down(tensor + gguf_number(8, 4) + data, "does not suit its shape");
  EXPECT_EQ(layout_of_text("GGUF is a format"), Layout());
}

class WrittenFile : public testing::TestWithParam<const char*> {};

TEST_P(WrittenFile, IsTruncatedExactlyWhenCutShort) {
  const Bytes file = test::read_fixture(GetParam());
  const Layout whole = inspect(MemorySource(file));
  EXPECT_FALSE(whole.truncated);
  const uint64_t data_end = whole.tensors.back().offset + whole.tensors.back().span();
  constexpr size_t kEnoughToRecognize = 24;
  for (size_t size = kEnoughToRecognize; size < file.size(); ++size) {
    const bool lacks_only_padding = whole.format == "gguf" && size == data_end;
    ASSERT_EQ(inspect(MemorySource({file.data(), size})).truncated, !lacks_only_padding) << size;
  }
}

TEST_P(WrittenFile, YieldsOnlyTensorsInsideItWhenDamaged) {
  const Bytes whole = test::read_fixture(GetParam());
  std::mt19937 random(1);
  for (int round = 0; round < 1000; ++round) {
    Bytes file = whole;
    for (int i = 0; i < 3; ++i) file[random() % file.size()] = random();
    for (const Tensor& tensor : inspect(MemorySource(file)).tensors) {
      ASSERT_LE(tensor.offset + tensor.span(), file.size());
    }
  }
}

INSTANTIATE_TEST_SUITE_P(FlaxAndGguf, WrittenFile,
                         testing::Values("flax/state.msgpack", "flax/lists.msgpack",
                                         "flax/chunked.msgpack", "gguf/model.gguf",
                                         "gguf/every-type.gguf"));

}  // namespace
}  // namespace ckptfs::formats

#include "codec/cast.h"

#include <gtest/gtest.h>

#include "formats/floats.h"
#include "store/health.h"
#include "support/test_store.h"

namespace ckptfs::test {
namespace {

using Tensors = std::vector<NamedTensor>;

uint16_t narrowed(DType dtype, uint32_t bits) {
  std::array<uint8_t, 4> wide{};
  std::array<uint8_t, 2> narrow{};
  store(wide.data(), bits);
  codec::narrow_from_f32(dtype, wide, narrow);
  return load<uint16_t>(narrow.data());
}

float widened(DType dtype, uint16_t bits) {
  std::array<uint8_t, 2> narrow{};
  std::array<uint8_t, 4> wide{};
  store(narrow.data(), bits);
  formats::widen_to_f32(dtype, narrow, wide);
  return load<float>(wide.data());
}

TEST(Narrowing, RoundsToNearestWithTiesToEven) {
  for (const auto& [dtype, infinity] : {std::pair(DType::bf16, 0x7f80), {DType::f16, 0x7c00}}) {
    for (int low = 0; low + 1 < infinity; ++low) {
      const double below = widened(dtype, low);
      const auto tie =
          std::bit_cast<uint32_t>(static_cast<float>((below + widened(dtype, low + 1)) / 2));
      ASSERT_EQ(narrowed(dtype, std::bit_cast<uint32_t>(widened(dtype, low))), low);
      ASSERT_EQ(narrowed(dtype, tie - 1), low);
      ASSERT_EQ(narrowed(dtype, tie), low + low % 2);
      ASSERT_EQ(narrowed(dtype, (tie + 1) | 0x80000000), (low + 1) | 0x8000);
    }
    EXPECT_EQ(narrowed(dtype, 0x7f7fffff), infinity);
    EXPECT_EQ(narrowed(dtype, 0x7f800000), infinity);
  }
  EXPECT_EQ(narrowed(DType::bf16, 0xff800001), 0x7fc0);
  EXPECT_EQ(narrowed(DType::f16, 0xff800001), 0xfe00);
}

TEST(CastFormat, IsPinned) {
  const Bytes base{0, 0, 0, 0, 0x01, 0x80, 0x80, 0x3f};  // 0, and just over half way above 1
  const Bytes extra{0x00, 0x80, 0x00, 0xc0};             // half way below -2
  Bytes block(6, 0xff);
  codec::decode_cast(DType::bf16, Bytes{1, 1, 0, 1}, base, extra, block);
  EXPECT_EQ(block, (Bytes{0x81, 0x3f, 0, 0, 0x00, 0xc0}));
  EXPECT_EQ(
      errno_of([&] { codec::decode_cast(DType::bf16, Bytes{1, 2, 0, 0}, base, extra, block); }),
      EBADMSG);
}

class Casts : public testing::TestWithParam<DType> {
 protected:
  Tensors weights() const {
    Tensors cast;
    for (const NamedTensor& master : masters) {
      cast.push_back(
          {"model." + master.name, GetParam(), master.shape, Bytes(master.values.size() / 2)});
      codec::narrow_from_f32(GetParam(), master.values, cast.back().values);
    }
    return cast;
  }

  void write(const std::string& path, const Tensors& tensors) {
    written[path] = safetensors_bytes(tensors);
    store.write(path, written[path]);
  }

  // The store must take little more than it would without the 16-bit weights.
  void expect_weights_free(int saves = 1) {
    store->sync();
    const uint64_t others = store.core().index.read()->number(
        "SELECT sum(stored) FROM blocks WHERE dtype = ?", {static_cast<int>(DType::f32)});
    EXPECT_LT(store.pack_bytes(), others + 2000 * saves);
    expect_all_whole();
  }

  void expect_all_whole() {
    store.reopen();
    for (const auto& [path, bytes] : written) EXPECT_TRUE(store.read(path) == bytes) << path;
    EXPECT_TRUE(store->store().verify(false, {}).is_sound());
  }

  SimulatedOs disk;
  TestStore store{disk};
  Tensors masters{random_weights("a", DType::f32, {101, 30}, 1),
                  random_weights("b", DType::f32, {700, 401}, 2),
                  random_weights("c", DType::f32, {101, 30}, 3)};
  std::map<std::string, Bytes> written;
};

TEST_P(Casts, WhicheverFileIsWrittenOrPackedFirst) {
  for (int step = 0; step < 4; ++step) {
    nudge(masters, 1, step);
    for (const bool is_model : {step % 2 == 0, step % 2 != 0}) {
      write(fmt::format("step-{}/{}", step, is_model ? "model" : "optimizer"),
            is_model ? weights() : masters);
      if (step < 2) store->sync();
    }
  }
  expect_weights_free(4);
}

TEST_P(Casts, WithinOneFile) {
  Tensors both = weights();
  both.insert(both.end(), masters.begin(), masters.end());
  write("last.ckpt", both);
  expect_weights_free();
}

TEST_P(Casts, FromFlatPartitionsInAFolderBelow) {
  Bytes flat;
  for (const NamedTensor& master : masters) {
    flat.insert(flat.end(), master.values.begin(), master.values.end());
  }
  write("tag/model", weights());
  store->sync();
  const auto half = static_cast<ptrdiff_t>(flat.size() / 8 * 4);
  for (const Bytes& piece :
       {Bytes(flat.begin(), flat.begin() + half), Bytes(flat.begin() + half, flat.end())}) {
    write(fmt::format("tag/zero/rank{}", written.size()),
          {{"flat", DType::f32, {piece.size() / 4}, piece}});
  }
  expect_weights_free();
}

TEST_P(Casts, ValuesThatAreNotTheCastAreKept) {
  Tensors model = weights();
  for (const size_t at : {0, 5000, 9000}) ckptfs::store<uint16_t>(&model[1].values[at], 0xffc1);
  write("tag/model", model);
  write("tag/optimizer", masters);
  expect_weights_free();
}

TEST_P(Casts, DeletingTheMastersFreesThem) {
  for (int step = 0; step < 3; ++step) {
    nudge(masters, 1, step);
    write(fmt::format("step-{}/model", step), weights());
    store.write(fmt::format("step-{}/optimizer", step), safetensors_bytes(masters));
    store->sync();
  }
  for (int step = 0; step < 3; ++step) store.remove(fmt::format("step-{}/optimizer", step));
  store.collect(true);
  EXPECT_EQ(store.core().index.read()->number("SELECT count(*) FROM blocks WHERE dtype = ?",
                                              {static_cast<int>(DType::f32)}),
            0);
  expect_all_whole();
}

INSTANTIATE_TEST_SUITE_P(Types, Casts, testing::Values(DType::bf16, DType::f16));

}  // namespace
}  // namespace ckptfs::test

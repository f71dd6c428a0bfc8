#include <fcntl.h>
#include <gtest/gtest.h>

#include <algorithm>

#include <filesystem>

#include "store/packs/chain_policy.h"
#include "store/store.h"
#include "support/test_store.h"

namespace ckptfs::test {
namespace {

std::vector<NamedTensor> small_model(DType dtype) {
  return {random_weights("embed", dtype, {1500, 200}, 1), random_weights("bias", dtype, {7}, 2),
          random_weights("head", dtype, {300, 100}, 3)};
}

std::vector<Chain> all_chains(TestStore& store) {
  const auto db = store.core().index.read();
  std::vector<Chain> chains;
  for (const BlockId id : db->numbers("SELECT id FROM blocks")) {
    chains.push_back(block_table::chain(*db, id));
  }
  return chains;
}

TEST(Packing, FilesReadTheSameStagedPackedAndReopened) {
  TestStore store;
  const std::vector<std::pair<std::string, Bytes>> files{
      {"a/model.safetensors", safetensors_bytes(small_model(DType::f32))},
      {"a/noise", random_bytes(700'001, 4)},
      {"a/empty", {}},
      {"one", {42}}};
  const auto expect_all = [&] {
    for (const auto& [path, bytes] : files) EXPECT_TRUE(store.read(path) == bytes) << path;
  };
  for (const auto& [path, bytes] : files) store.write(path, bytes);
  expect_all();
  store.reopen();
  EXPECT_EQ(store->status().pending_files, 3);
  expect_all();
  store->sync();
  EXPECT_EQ(store->status().pending_bytes, 0);
  EXPECT_TRUE(std::filesystem::is_empty(store.path() + "/staging"));
  expect_all();
  store.reopen();
  expect_all();
}

TEST(Packing, ASmallReadDecodesOneBlock) {
  TestStore store;
  const std::vector model{random_weights("w", DType::bf16, {8, codec::kBlockElements}, 1)};
  store.save("t/model", model);
  store.reopen();
  const Bytes file = safetensors_bytes(model);
  Bytes got(4096);
  copy_slices(store.open("t/model", O_RDONLY)->read(2'200'001, got.size()), got);
  EXPECT_TRUE(std::ranges::equal(got, ByteView(file).subspan(2'200'001, got.size())));
  EXPECT_EQ(store->status().blocks_decoded, 1);
}

TEST(Packing, ACacheSmallerThanABlockStillServes) {
  StoreOptions options = TestStore::quiet_options();
  options.cache_bytes = 1;
  TestStore store(options);
  store.save("t/model", small_model(DType::f32));
  EXPECT_TRUE(store.read("t/model") == safetensors_bytes(small_model(DType::f32)));
}

TEST(Packing, EqualTensorsAreStoredOnce) {
  TestStore store;
  NamedTensor tied = random_weights("embed", DType::f32, {600, 500}, 1);
  std::vector model{tied, tied};
  model[1].name = "head";
  EXPECT_LT(store.save("t/rank0", model), tied.values.size());
  model[0].name = "a_longer_name_moves_every_offset";
  EXPECT_LT(store.save("t/rank1", model), 1000);
}

TEST(Packing, FilesPackedTogetherFollowOneAnother) {
  TestStore store;
  auto model = small_model(DType::bf16);
  for (int step = 0; step < 8; ++step) {
    nudge(model, 0.005, step);
    store.write(fmt::format("step-{}/model", step), safetensors_bytes(model));
  }
  store->sync();
  EXPECT_LT(store.pack_bytes(), safetensors_bytes(model).size());
  EXPECT_TRUE(store.read("step-7/model") == safetensors_bytes(model));
}

class LongSeries : public testing::TestWithParam<double> {};

TEST_P(LongSeries, ChainsStayBoundedAndMostSavesAreDeltas) {
  constexpr int kSaves = 60;
  TestStore store;
  std::vector model{random_weights("w", DType::bf16, {256, 256}, 1)};
  std::vector<Bytes> saved;
  for (int step = 0; step < kSaves; ++step) {
    nudge(model, GetParam(), step);
    saved.push_back(safetensors_bytes(model));
    store.write(fmt::format("step-{}/model", step), saved.back());
  }
  store->sync();
  size_t deltas = 0;
  for (const Chain& chain : all_chains(store)) {
    EXPECT_LE(chain.size(), GetParam() == 1 ? 11 : 48);
    EXPECT_LE(std::ranges::count(chain, codec::Coding::dense_delta, &BlockRecord::coding), 3);
    EXPECT_TRUE(is_affordable(chain));
    deltas += chain.size() > 1 ? 1 : 0;
  }
  EXPECT_GT(deltas, kSaves * 3 / 4);
  for (int step = 0; step < kSaves; ++step) {
    EXPECT_TRUE(store.read(fmt::format("step-{}/model", step)) == saved[step]) << step;
  }
}

INSTANTIATE_TEST_SUITE_P(Packing, LongSeries, testing::Values(0.002, 0.05, 1.0));

// Each step rerolls the low `noisy_bits` of every value, so a delta saves only what is above them.
size_t longest_chain_with_noise(unsigned noisy_bits) {
  TestStore store;
  std::vector model{random_weights("w", DType::f32, {256, 256}, 1)};
  const uint32_t mask = (1U << noisy_bits) - 1;
  for (int step = 0; step < 6; ++step) {
    Bytes& values = model[0].values;
    const Bytes noise = random_bytes(values.size(), step);
    for (size_t i = 0; i < values.size(); i += 4) {
      ckptfs::store(&values[i], load<uint32_t>(&values[i]) ^ (load<uint32_t>(&noise[i]) & mask));
    }
    store.save(fmt::format("step-{}/model", step), model);
  }
  size_t longest = 0;
  for (const Chain& chain : all_chains(store)) {
    if (chain.back().dtype == DType::f32) longest = std::max(longest, chain.size());
  }
  return longest;
}

TEST(Packing, ChainsAreShortWhereADeltaSavesLittle) {
  EXPECT_GT(longest_chain_with_noise(10), 2);
  EXPECT_LE(longest_chain_with_noise(22), 2);
}

// With two threads, one pack is sealed while the next is coded.
TEST(Packing, NoCrashOrFailureWhileSealingOverlapsCodingLosesAFile) {
  std::vector<Bytes> saves;
  std::vector model{random_weights("w", DType::f32, {3, 1U << 18}, 1)};
  for (int step = 0; step < 2; ++step) {
    nudge(model, 0.3, step);
    saves.push_back(safetensors_bytes(model));
  }
  const auto expect_whole = [&](TestStore& store) {
    store->sync();
    EXPECT_TRUE(store.read("step-0") == saves[0] && store.read("step-1") == saves[1]);
    EXPECT_EQ(store->status().pending_files, 0);
  };
  for (uint64_t doomed = 0;; doomed += 2 * kSweepStride - 1) {
    SimulatedOs disk;
    disk.capacity = 48 * kMiB;  // for small packs
    TestStore store(disk);
    store.options().threads = 2;
    store.reopen();
    for (const int step : {0, 1}) {
      const auto file = store.open(fmt::format("step-{}", step), O_WRONLY);
      file->write(0, saves[step]);
      file->flush();
      file->sync();
    }
    std::atomic<uint64_t> count = 0;
    std::unique_ptr<SimulatedOs> crashed;
    disk.before_change = [&](const std::string& operation) {
      const bool is_of_pack = operation.find("/packs") != std::string::npos ||
                              operation.find("/parity") != std::string::npos;
      if (!is_of_pack || count++ != doomed) return;
      crashed = disk.after(SimulatedOs::Crash::power_lost_midway, doomed);
      fail(EIO, "the disk broke");
    };
    errno_of([&] { store->sync(); });
    disk.before_change = nullptr;
    if (!crashed) {
      EXPECT_GT(count, 30U);
      break;
    }
    SCOPED_TRACE(doomed);
    expect_whole(store);
    TestStore recovered(*crashed);
    expect_whole(recovered);
  }
}

TEST(Packing, ASmallEditStoresOnlyWhatItTouched) {
  TestStore store;
  Bytes file = safetensors_bytes(small_model(DType::f32));
  store.write("t/model", file);
  store->sync();
  const uint64_t before = store.pack_bytes();
  file[500'000] ^= 0xff;
  store.open("t/model", O_RDWR)->write(500'000, ByteView(file).subspan(500'000, 1));
  EXPECT_LT(Os::real().disk_usage(store.path() + "/staging"), 64 * kKiB);
  EXPECT_TRUE(store.read("t/model") == file);
  store->sync();
  EXPECT_LT(store.pack_bytes() - before, 500);
  EXPECT_TRUE(store.read("t/model") == file);
}

TEST(Packing, HolesTakeNoSpace) {
  TestStore store;
  store.open("sparse", O_WRONLY)->write(4 * kGiB, bytes_of("end"));
  store->sync();
  EXPECT_LT(store->status().stored_bytes, kMiB);
  Bytes tail(5);
  copy_slices(store.open("sparse", O_RDONLY)->read(4 * kGiB - 2, 100), tail);
  EXPECT_EQ(tail, (Bytes{0, 0, 'e', 'n', 'd'}));
}

TEST(Packing, AnOpenFileWaitsForItsClose) {
  TestStore store;
  auto log = store.open("train.log", O_WRONLY);
  log->write(0, bytes_of("one"));
  store->sync();
  EXPECT_EQ(store->status().pending_bytes, 3);
  log->flush();
  store->sync();
  EXPECT_EQ(store->status().pending_bytes, 0);
  log->write(3, bytes_of(" two"));
  EXPECT_EQ(text_of(store.read("train.log")), "one two");
}

TEST(Packing, StatusNamesLargeFilesWithoutTensors) {
  TestStore store;
  Bytes cut = safetensors_bytes(small_model(DType::f32));
  store.write("t/whole", cut);
  cut.resize(cut.size() - 10);
  store.write("t/cut", cut);
  store.write("t/noise", random_bytes(2 * kMiB, 1));
  store.write("t/small", random_bytes(100, 1));
  store->sync();
  const std::vector<UncodedFile> uncoded = store->status().uncoded;
  ASSERT_EQ(uncoded.size(), 2);
  EXPECT_EQ(uncoded[0].path, "t/noise");
  EXPECT_EQ(uncoded[1].path, "t/cut");
  EXPECT_NE(uncoded[0].reason, uncoded[1].reason);
}

TEST(Opening, RefusesWhatItCannotOwnOrRead) {
  TestStore store;
  EXPECT_EQ(errno_of([&] { Tree second(store.path(), store.options()); }), EBUSY);
  const TempDir other;
  EXPECT_EQ(errno_of([&] { Tree absent(other / "none", {}); }), ENOENT);
  write_file(other / "notes.txt", bytes_of("mine"));
  EXPECT_EQ(errno_of([&] { Tree occupied(other.path(), store.options()); }), ENOTEMPTY);
  store.close();
  write_file(store.path() + "/format", bytes_of("ckptfs format 3\n"));
  EXPECT_EQ(errno_of([&] { store.reopen(); }), ENOTSUP);
}

TEST(Opening, ReadOnlyServesStagedAndPackedFilesAndRefusesChanges) {
  TestStore store;
  store.write("packed", bytes_of("one"));
  store->sync();
  store.write("staged", bytes_of("two"));
  store.options().read_only = true;
  store.reopen();
  EXPECT_EQ(text_of(store.read("packed")), "one");
  EXPECT_EQ(text_of(store.read("staged")), "two");
  EXPECT_EQ(errno_of([&] { store.write("packed", {}); }), EROFS);
  EXPECT_EQ(errno_of([&] { store.remove("staged"); }), EROFS);
}

}  // namespace
}  // namespace ckptfs::test

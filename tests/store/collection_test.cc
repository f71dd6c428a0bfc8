#include <fcntl.h>
#include <gtest/gtest.h>

#include <random>

#include "store/health.h"
#include "store/packs/chain_policy.h"
#include "support/test_store.h"

namespace ckptfs::test {
namespace {

std::string model_path(int step) {
  return fmt::format("step-{}/model", step);
}

// The parameter is the share of values that each save changes.
class Collection : public testing::TestWithParam<double> {
 protected:
  void save(int step) {
    nudge(model, GetParam(), step);
    saved[step] = safetensors_bytes(model);
    store.write(model_path(step), saved[step]);
    store->sync();
  }

  void remove(int step) {
    store.remove(fmt::format("step-{}", step));
    saved.erase(step);
  }

  // What runs by itself in a mount.
  void collect_routinely() {
    store->sync();
    collector.collect(Collector::Effort::routine, [](uint64_t) {});
  }

  void expect_survivors_whole() {
    for (const auto& [step, bytes] : saved) {
      EXPECT_TRUE(store.read(model_path(step)) == bytes) << step;
    }
    EXPECT_TRUE(store->store().verify(false, {}).is_sound());
    const auto db = store.core().index.read();
    for (const BlockId id : db->numbers("SELECT id FROM blocks")) {
      EXPECT_TRUE(is_affordable(block_table::chain(*db, id)));
    }
  }

  SimulatedOs disk;
  TestStore store{disk};
  Collector collector{store.core()};
  std::vector<NamedTensor> model{random_weights("w", DType::f32, {100, 200}, 1),
                                 random_weights("v", DType::bf16, {100, 100}, 2)};
  std::map<int, Bytes> saved;
};

TEST_P(Collection, RotationKeepsTheStoreFlatAndSmall) {
  uint64_t early_overhead = 0;
  for (int step = 0; step < 200; ++step) {
    save(step);
    if (step >= 2) remove(step - 2);
    collect_routinely();
    ASSERT_LT(store.pack_bytes(), 2 * saved[step].size()) << step;
    if (step == 20) early_overhead = store->status().stored_bytes - store.pack_bytes();
  }
  store->sync();
  // Only the feed of changes grows, until it reaches its own limit.
  const uint64_t feed_bytes = store->store().read().feed(0).size() * 150;
  EXPECT_LT(store->status().stored_bytes - store.pack_bytes(),
            early_overhead + 32 * kKiB + feed_bytes);
  expect_survivors_whole();
}

TEST_P(Collection, AnyTagCanGo) {
  for (int step = 0; step < 24; ++step) save(step);
  std::mt19937 random(1);
  while (!saved.empty()) {
    remove(std::next(saved.begin(), static_cast<int>(random() % saved.size()))->first);
    const uint64_t before = store.pack_bytes();
    saved.size() % 3 == 0 ? store.collect() : collect_routinely();
    EXPECT_LE(store.pack_bytes(), before * 5 / 4);
    expect_survivors_whole();
  }
  EXPECT_EQ(store.pack_bytes(), 0);
  for (const char* table : {"blocks", "contents", "history", "family_keys", "entries"}) {
    EXPECT_EQ(store.core().index.read()->number(fmt::format("SELECT count(*) FROM {}", table)), 0);
  }
}

TEST_P(Collection, ALoneSurvivorTakesWhatAFreshImportDoes) {
  for (int step = 0; step < 30; ++step) save(step);
  for (int step = 0; step < 30; ++step) {
    if (step != 17) remove(step);
  }
  store.collect(true);
  SimulatedOs other_disk;
  TestStore fresh(other_disk);
  fresh.write(model_path(17), saved[17]);
  fresh->sync();
  EXPECT_LE(store.pack_bytes(), fresh.pack_bytes() * 101 / 100);
  EXPECT_LE(store->status().stored_bytes, fresh->status().stored_bytes * 105 / 100);
  expect_survivors_whole();
}

TEST_P(Collection, AnOpenFileOutlivesItsTagAndItsBase) {
  save(0);
  save(1);
  const Bytes expected = saved[1];
  auto reader = store.open(model_path(1), O_RDONLY);
  remove(0);
  remove(1);
  store.collect(true);
  EXPECT_TRUE(read_all(*reader) == expected);
  reader.reset();
  store.collect(true);
  EXPECT_EQ(store.pack_bytes(), 0);
}

INSTANTIATE_TEST_SUITE_P(Changes, Collection, testing::Values(0.01, 1.0));

}  // namespace
}  // namespace ckptfs::test

#include <gtest/gtest.h>

#include "codec/low_rank.h"
#include "store/health.h"
#include "support/adapters.h"
#include "support/test_store.h"

namespace ckptfs::test {
namespace {

class Merges : public testing::Test {
 protected:
  // Returns the bits that the save took for each value of its first matrix. Ordinary deltas of
  // these merges take over 20 in f32.
  double save(const std::vector<NamedTensor>& tensors) {
    const std::string path = fmt::format("step-{}/model", saves++);
    written[path] = safetensors_bytes(tensors);
    return 8.0 * static_cast<double>(store.save(path, tensors)) /
           static_cast<double>(tensors[0].shape[0] * tensors[0].shape[1]);
  }

  void drop(int step) {
    store.remove(fmt::format("step-{}", step));
    written.erase(fmt::format("step-{}/model", step));
    store.collect(true);
  }

  uint64_t blocks_where(const std::string& condition) {
    return store.core().index.read()->number("SELECT count(*) FROM blocks WHERE " + condition);
  }
  std::string is_factor() const {
    return fmt::format("dtype = {}", static_cast<int>(codec::kRightFactorType));
  }
  uint64_t factors() { return blocks_where(is_factor()); }

  void expect_all_whole() {
    store.reopen();
    for (const auto& [path, bytes] : written) EXPECT_TRUE(store.read(path) == bytes) << path;
    EXPECT_TRUE(store->store().verify(false, {}).is_sound());
  }

  SimulatedOs disk;
  TestStore store{disk};
  const NamedTensor weights = random_matrix("w", DType::f32, 700, 401);
  std::map<std::string, Bytes> written;
  int saves = 0;
};

TEST_F(Merges, EverySaveIsOneStepFromTheWeightsThatItWasMergedInto) {
  save({weights});
  const NamedTensor tuned = with_lora(weights, 401, 99);  // full rank, like any fine-tune
  save({tuned});
  EXPECT_EQ(factors(), 0);
  for (int step = 0; step < 5; ++step) EXPECT_LT(save({with_lora(tuned, 8, step)}), 3) << step;
  for (const bool by_row : {true, false}) EXPECT_LT(save({with_scales(tuned, by_row, 1)}), 0.2);
  EXPECT_EQ(factors(), 5);
  EXPECT_EQ(store.core().index.read()->number("SELECT count(DISTINCT base) FROM blocks"), 5);
  expect_all_whole();
}

TEST_F(Merges, WorkWithoutTheOriginalWeights) {
  save({with_lora(weights, 4, 1)});
  EXPECT_LT(save({with_lora(weights, 4, 2)}), 3.5);
  expect_all_whole();
}

TEST_F(Merges, ARankAboveTheRowsOfABlockIsFound) {
  const NamedTensor wide = random_matrix("w", DType::bf16, 512, 4100);
  save({wide});
  EXPECT_LT(save({with_lora(wide, 64, 1)}), 3);
  EXPECT_EQ(blocks_where("extra != 0"), 8);  // the ninth block is half a row
  EXPECT_EQ(factors(), 1);
  expect_all_whole();
}

TEST_F(Merges, StackedMatricesGetAFactorEach) {
  const NamedTensor part = random_matrix("w", DType::f32, 512, 512);
  const auto stacked = [](NamedTensor top, const NamedTensor& bottom) {
    top.shape[0] *= 2;
    top.values.insert(top.values.end(), bottom.values.begin(), bottom.values.end());
    return top;
  };
  save({stacked(part, part)});
  EXPECT_LT(save({stacked(with_lora(part, 4, 1), with_lora(part, 4, 2))}), 3);
  EXPECT_EQ(factors(), 2);
  expect_all_whole();
}

TEST_F(Merges, TiedMatricesShareTheirBlocks) {
  NamedTensor tied = weights;
  tied.name = "tied";
  save({weights, tied});
  EXPECT_LT(save({with_lora(weights, 8, 1), with_lora(tied, 8, 1)}), 3);
  expect_all_whole();
}

TEST_F(Merges, FactorsLiveAsLongAsTheyAreNeeded) {
  save({weights});
  for (int step = 1; step <= 4; ++step) save({with_lora(weights, 8, step)});
  drop(2);
  EXPECT_EQ(factors(), 3);
  drop(0);
  EXPECT_EQ(factors(), 3);
  expect_all_whole();

  store.close();
  disk.remove(store.path() + "/index.sqlite");
  EXPECT_FALSE(repair_unopened_store(store.path(), disk).empty());
  expect_all_whole();
  EXPECT_EQ(factors(), 3);

  drop(1);
  drop(3);
  EXPECT_EQ(factors(), 0);
  EXPECT_LT(store.pack_bytes(), weights.values.size());
  expect_all_whole();
}

TEST_F(Merges, ADamagedFactorIsBlamedOnItsFileAndHarmsNoOther) {
  save({weights});
  save({with_lora(weights, 8, 1)});
  const BlockId id =
      store.core().index.read()->number("SELECT id FROM blocks WHERE " + is_factor());
  const BlockRecord factor = block_table::get(*store.core().index.read(), id);
  disk.remove(store.core().folder.parity(factor.pack));
  disk.open(store.core().folder.pack(factor.pack), Os::Open::write)
      ->write(factor.offset, bytes_of("damage"));
  save({with_lora(weights, 8, 2)});
  const HealthReport report = store->store().verify(false, {});
  ASSERT_EQ(report.damaged.size(), 1);
  EXPECT_TRUE(report.damaged[0].path.ends_with("step-1/model"));
}

}  // namespace
}  // namespace ckptfs::test

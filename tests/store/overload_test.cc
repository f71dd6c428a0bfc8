// Saves that come faster than packing. Nothing here is packed unless the store insists.

#include <fcntl.h>
#include <fmt/core.h>
#include <gtest/gtest.h>

#include "store/store.h"
#include "support/test_store.h"

namespace ckptfs::test {
namespace {

constexpr uint64_t kSaveBytes = 12 * kMiB;

class OverloadTest : public testing::Test {
 protected:
  static std::string tag(int step) { return fmt::format("step-{}/model", step); }

  // Its last byte tells the step.
  void save(const std::string& path, int step, uint64_t size = 0) {
    disk.advance(kSecond);
    model.back() = static_cast<uint8_t>(step);
    const auto file = store.open(path, O_WRONLY);
    file->truncate(0);
    const ByteView bytes = ByteView(model).first(size != 0 ? size : model.size());
    for (uint64_t offset = 0; offset < bytes.size(); offset += kMiB) {
      file->write(offset, bytes.subspan(offset, std::min(kMiB, bytes.size() - offset)));
    }
    file->flush();
  }

  std::vector<int> steps_in_history(const std::string& path) {
    std::vector<int> steps;
    for (const Bytes& bytes : store.history(path)) {
      if (bytes.size() == model.size()) steps.push_back(bytes.back());
    }
    return steps;
  }

  void keep(uint32_t versions) {
    store.options().keep = versions;
    store.reopen();
  }

  uint64_t unpacked_saves() { return disk.disk_usage(store.core().folder.staging()) / kSaveBytes; }

  SimulatedOs disk;
  TestStore store{disk, 600 * kSecond};
  Bytes model = safetensors_bytes({{"w", DType::f32, {kSaveBytes / 4}, Bytes(kSaveBytes)}});
};

TEST_F(OverloadTest, RotatedTagsDoNotPileUp) {
  for (int step = 1; step <= 10; ++step) {
    save(tag(step), step);
    if (step > 1) store.remove(fmt::format("step-{}", step - 1));
    EXPECT_LE(unpacked_saves(), step <= 4 ? 4 : 3) << step;
  }
  EXPECT_EQ(steps_in_history(tag(9)), std::vector{9});
  EXPECT_EQ(store.read(tag(10)), model);
  EXPECT_EQ(store.pack_bytes(), 0) << "a writer was held back";
}

TEST_F(OverloadTest, TheTrashKeepsItsTimeAgainOncePackingHasCaughtUp) {
  for (int step = 1; step <= 12; ++step) {
    save(tag(step), step);
    if (step > 1) store.remove(fmt::format("step-{}", step - 1));
    if (step >= 6 && step % 2 == 0) store->sync();
  }
  EXPECT_TRUE(steps_in_history(tag(1)).empty());
  for (int step = 5; step < 12; ++step) EXPECT_EQ(steps_in_history(tag(step)), std::vector{step});
}

TEST_F(OverloadTest, DeletingManyTagsAtOnceIsNoOverload) {
  for (int step = 1; step <= 5; ++step) save(tag(step), step);
  for (int step = 1; step <= 5; ++step) store.remove(fmt::format("step-{}", step));
  for (int step = 6; step <= 9; ++step) {
    store.write("status", random_bytes(100, step));
    save(tag(step), step);
  }
  for (int step = 1; step <= 5; ++step) EXPECT_EQ(steps_in_history(tag(step)), std::vector{step});
}

TEST_F(OverloadTest, TheLastFinishedVersionOutlastsUnfinishedOverwrites) {
  keep(0);
  for (int step = 1; step <= 6; ++step) save("model", step);
  for (int step = 7; step <= 12; ++step) save("model", step, kSaveBytes - kMiB);
  EXPECT_EQ(steps_in_history("model"), std::vector{6});
  EXPECT_LE(unpacked_saves(), 3);
}

TEST_F(OverloadTest, VersionsToKeepHoldTheWriterBack) {
  keep(kKeepAll);
  for (int step = 1; step <= 8; ++step) save("model", step);
  EXPECT_EQ(steps_in_history("model"), (std::vector{1, 2, 3, 4, 5, 6, 7}));
  EXPECT_LE(unpacked_saves(), 3);
}

}  // namespace
}  // namespace ckptfs::test

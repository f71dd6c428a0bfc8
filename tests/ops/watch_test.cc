#include "ops/host/watch.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <array>
#include <filesystem>
#include <thread>

#include "base/timespec.h"
#include "support/checkpoints.h"
#include "support/files.h"

namespace ckptfs::test {
namespace {

// The tests make each look themselves and set the files' times, so the machine's load decides
// nothing.
class Watching : public testing::Test {
 protected:
  static Bytes weights_of(int second) {
    return safetensors_bytes({random_weights("w", DType::f32, {1000}, second)});
  }

  void save(const std::string& path, int second) {
    write_file(out_ / path, weights_of(second));
    const timespec time = timespec_of((1'700'000'000 + second) * kSecond);
    ASSERT_EQ(utimensat(AT_FDCWD, (out_ / path).c_str(), std::array{time, time}.data(), 0), 0);
  }

  // With Trainer's end marker, which saves the wait for more files.
  void take_in_first_save(const std::string& other) {
    write_file(out_ / "last/config.json", bytes_of("{}"));
    write_file(out_ / "last/trainer_state.json", bytes_of("{}"));
    save("last/model.safetensors", 0);
    save("last/" + other, 0);
    ASSERT_TRUE(watcher_->finish());
    ASSERT_TRUE(has_stored("last/model.safetensors", 0));
  }

  bool has_stored(const std::string& path, int second) {
    const std::optional<Inode> file = tree_.resolve("run/" + path);
    if (!file) return false;
    Bytes bytes(file->size);
    tree_.view(file->ino)->read(0, bytes);
    return bytes == weights_of(second);
  }

  std::unique_ptr<ops::Watcher> new_watcher() {
    return std::make_unique<ops::Watcher>(
        tree_, out_.path(), "run",
        ops::Watcher::Reports{[](const std::string&, uint64_t) {}, [](const std::string&) {}});
  }

  TempDir out_;
  TempDir temp_;
  Tree tree_{temp_ / "store", {.create = true, .background = false}};
  std::unique_ptr<ops::Watcher> watcher_ = new_watcher();
};

TEST_F(Watching, AFileThatNoSaveRewritesHoldsNoneBack) {
  take_in_first_save("vae.safetensors");
  // As after a long import, the second save is seen just before the third.
  save("last/model.safetensors", 600);
  watcher_->look();
  save("last/model.safetensors", 1200);
  EXPECT_TRUE(watcher_->finish());
  EXPECT_TRUE(has_stored("last/model.safetensors", 1200));
  EXPECT_TRUE(has_stored("last/vae.safetensors", 0));
  EXPECT_FALSE(tree_.resolve("run/last.tmp"));

  watcher_ = new_watcher();
  save("last/model.safetensors", 1800);
  EXPECT_TRUE(watcher_->finish());
  EXPECT_TRUE(has_stored("last/model.safetensors", 1800));
}

TEST_F(Watching, AFileThatIsWrittenTwiceInOneSaveIsNotTwoSaves) {
  take_in_first_save("critic.safetensors");
  save("last/model.safetensors", 600);
  watcher_->look();
  // The watcher is held up, which does not show that the trainer paused.
  save("last/model.safetensors", 601);
  std::this_thread::sleep_for(std::chrono::milliseconds(2100));
  EXPECT_TRUE(watcher_->finish());
  EXPECT_TRUE(has_stored("last/model.safetensors", 0));
  EXPECT_TRUE(has_stored("last.tmp/model.safetensors", 601));
}

TEST_F(Watching, AFileThatWasSeenTornWasNoSave) {
  take_in_first_save("critic.safetensors");
  save("last/model.safetensors", 600);
  const std::string model = out_ / "last/model.safetensors";
  const auto written = std::filesystem::last_write_time(model);
  std::filesystem::resize_file(model, 2000);
  std::filesystem::last_write_time(model, written);
  watcher_->look();
  save("last/model.safetensors", 660);
  EXPECT_TRUE(watcher_->finish());
  EXPECT_TRUE(has_stored("last/model.safetensors", 0));
}

TEST_F(Watching, StateWithoutAStepFollowsTheNumberedWeightsBesideIt) {
  for (const int step : {1, 2}) {
    const std::array<std::string, 3> names{fmt::format("model_{}.safetensors", step),
                                           "optimizer.safetensors", "scheduler.safetensors"};
    for (const std::string& name : names) save(name, 600 * step);
    EXPECT_TRUE(watcher_->finish());
    for (const std::string& name : names) EXPECT_TRUE(has_stored(name, 600 * step)) << name;
  }
}

TEST_F(Watching, LooseFilesThatAreDeletedAndSavedAgainAreNeverStoredMixed) {
  const std::array<std::string, 2> names{"model.safetensors", "optimizer.safetensors"};
  save("best.safetensors", 0);
  for (const std::string& name : names) save(name, 0);
  ASSERT_TRUE(watcher_->finish());
  for (const int first : {0, 1}) {
    const int before = 600 * first;
    for (const std::string& name : names) std::filesystem::remove(out_ / name);
    watcher_->look();
    save(names[first], before + 600);
    EXPECT_TRUE(watcher_->finish());
    for (const std::string& name : names) EXPECT_TRUE(has_stored(name, before)) << name;

    save(names[1 - first], before + 600);
    EXPECT_TRUE(watcher_->finish());
    for (const std::string& name : names) {
      EXPECT_TRUE(has_stored(name, before + 600)) << name;
      EXPECT_FALSE(tree_.resolve("run/" + name + ".tmp")) << name;
    }
  }
}

}  // namespace
}  // namespace ckptfs::test

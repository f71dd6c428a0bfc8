#include "ops/host/watch.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <array>
#include <filesystem>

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

  // As Trainer does, which saves the wait for more files.
  void mark_end(const std::string& tag) {
    write_file(out_ / (tag + "/config.json"), bytes_of("{}"));
    write_file(out_ / (tag + "/trainer_state.json"), bytes_of("{}"));
  }

  void take_in_first_save(const std::string& other) {
    mark_end("last");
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

  std::unique_ptr<ops::Watcher> new_watcher(Tree& tree) {
    return std::make_unique<ops::Watcher>(
        tree, out_.path(), "run",
        ops::Watcher::Reports{[](const std::string&, uint64_t) {}, [](const std::string&) {}});
  }

  TempDir out_;
  TempDir temp_;
  Tree tree_{temp_ / "store", {.create = true, .background = false}};
  std::unique_ptr<ops::Watcher> watcher_ = new_watcher(tree_);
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

  watcher_ = new_watcher(tree_);
  save("last/model.safetensors", 1800);
  EXPECT_TRUE(watcher_->finish());
  EXPECT_TRUE(has_stored("last/model.safetensors", 1800));
}

TEST_F(Watching, AFrozenFileHoldsNoneBackThoughTheOthersComeSlowly) {
  save("last/optimizer.safetensors", 0);
  take_in_first_save("vae.safetensors");
  for (const int second : {600, 1200}) {
    for (const auto& [name, lag] : {std::pair("model", 0), std::pair("optimizer", 9)}) {
      EXPECT_TRUE(has_stored("last/model.safetensors", 0));
      save(fmt::format("last/{}.safetensors", name), second + lag);
      watcher_->look();
      watcher_->look();
    }
  }
  EXPECT_TRUE(has_stored("last/model.safetensors", 1200));
  EXPECT_TRUE(has_stored("last/optimizer.safetensors", 1209));
}

TEST_F(Watching, AFileThatIsWrittenTwiceInOneSaveIsNotTwoSaves) {
  take_in_first_save("critic.safetensors");
  for (const int second : {600, 601}) {
    save("last/model.safetensors", second);
    watcher_->look();
    watcher_->look();
  }
  EXPECT_TRUE(has_stored("last/model.safetensors", 0));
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
  watcher_->look();
  watcher_->look();
  EXPECT_TRUE(has_stored("last/model.safetensors", 0));
}

TEST_F(Watching, StateWithoutAStepFollowsTheNumberedWeightsBesideIt) {
  save("init.safetensors", 600);
  for (const int step : {1, 2}) {
    if (step == 2) std::filesystem::remove(out_ / "init.safetensors");
    const std::array<std::string, 3> names{fmt::format("model_{}.safetensors", step),
                                           "optimizer.safetensors", "scheduler.safetensors"};
    for (const std::string& name : names) save(name, 600 * step);
    EXPECT_TRUE(watcher_->finish());
    for (const std::string& name : names) EXPECT_TRUE(has_stored(name, 600 * step)) << name;
  }
}

TEST_F(Watching, ARunThatStopsSavingItsOptimizerIsFollowedFromTheSecondSave) {
  take_in_first_save("optimizer.safetensors");
  for (const int second : {600, 1200}) {
    EXPECT_TRUE(tree_.resolve("run/last/optimizer.safetensors"));
    std::filesystem::remove_all(out_ / "last");
    watcher_->look();
    mark_end("last");
    save("last/model.safetensors", second);
    watcher_->look();
    watcher_->look();
  }
  EXPECT_TRUE(has_stored("last/model.safetensors", 1200));
}

TEST_F(Watching, KeepingWeightsNeverDropsTheOnlyStateForTheSakeOfABestTag) {
  Tree keeping(temp_ / "keeping", {.create = true, .background = false, .keep_weights = true});
  const auto watcher = new_watcher(keeping);
  const auto save_tag = [&](const std::string& tag) {
    save(tag + "/model.safetensors", 0);
    mark_end(tag);
    EXPECT_TRUE(watcher->finish());
  };
  for (const char* tag : {"last", "step-1", "best"}) save_tag(tag);
  for (const char* tag : {"last", "step-1"}) std::filesystem::remove_all(out_ / tag);
  watcher->look();
  EXPECT_TRUE(keeping.resolve("run/step-1"));
  save_tag("step-2");
  EXPECT_FALSE(keeping.resolve("run/step-1"));
  EXPECT_TRUE(keeping.resolve("run/last"));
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

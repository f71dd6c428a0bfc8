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

  // The second look finds it unchanged, which is enough where there is an end marker.
  void save_and_settle(const std::string& path, int second) {
    save(path, second);
    watcher_->look();
    watcher_->look();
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

  // Each later save deletes both files, and gets no further than the weights.
  void expect_kills_to_spare_first_save(const std::string& place, const std::string& aside) {
    const std::array<std::string, 2> names{place + "model.safetensors",
                                           place + "optimizer.safetensors"};
    for (const std::string& name : names) save(name, 0);
    ASSERT_TRUE(watcher_->finish());
    for (const int second : {600, 1200, 1800}) {
      for (const std::string& name : names) std::filesystem::remove(out_ / name);
      watcher_->look();
      save(names[0], second);
      watcher_->look();
    }
    EXPECT_TRUE(watcher_->finish());
    for (const std::string& name : names) EXPECT_TRUE(has_stored(name, 0)) << name;
    EXPECT_TRUE(has_stored(aside + "model.safetensors", 1800));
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
      save_and_settle(fmt::format("last/{}.safetensors", name), second + lag);
    }
  }
  EXPECT_TRUE(has_stored("last/model.safetensors", 1200));
  EXPECT_TRUE(has_stored("last/optimizer.safetensors", 1209));
}

TEST_F(Watching, AFileThatIsWrittenTwiceInOneSaveIsNotTwoSaves) {
  take_in_first_save("critic.safetensors");
  for (const int second : {600, 601}) {
    save_and_settle("last/model.safetensors", second);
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
  save_and_settle("last/model.safetensors", 660);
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
    save_and_settle("last/model.safetensors", second);
  }
  EXPECT_TRUE(has_stored("last/model.safetensors", 1200));
}

TEST_F(Watching, SavesThatAreKilledBeforeTheirOptimizerNeverReplaceTheWholeOne) {
  expect_kills_to_spare_first_save("last/", "last.tmp/");
}

TEST_F(Watching, LooseSavesThatAreKilledBeforeTheirOptimizerNeverReplaceTheWholeOne) {
  expect_kills_to_spare_first_save("", "model.safetensors.tmp/");
}

TEST_F(Watching, AFileThatWasRewrittenOnceHoldsBackOneSaveAtMost) {
  save("last/optimizer.safetensors", 0);
  take_in_first_save("vae.safetensors");
  save("last/vae.safetensors", 5000);
  watcher_->look();
  for (const int second : {6000, 6600}) {
    for (const char* name : {"last/model.safetensors", "last/optimizer.safetensors"}) {
      EXPECT_TRUE(has_stored("last/model.safetensors", 0));
      save_and_settle(name, second);
    }
  }
  EXPECT_TRUE(has_stored("last/model.safetensors", 6600));
  EXPECT_TRUE(has_stored("last/vae.safetensors", 5000));
}

TEST_F(Watching, TheOptimizerOfAMissedSaveIsNotPairedWithLaterWeights) {
  take_in_first_save("optimizer.safetensors");
  save("last/optimizer.safetensors", 600);
  for (const int second : {1200, 1800, 2400}) {
    save_and_settle("last/model.safetensors", second);
  }
  EXPECT_TRUE(has_stored("last/model.safetensors", 0));
}

TEST_F(Watching, WhatWasSeenOfAWholeLooseSaveSaysNothingOfTheNext) {
  const std::array<std::string, 3> names{"generator.safetensors", "discriminator.safetensors",
                                         "optimizer.safetensors"};
  for (const std::string& name : names) save(name, 0);
  ASSERT_TRUE(watcher_->finish());
  for (const int second : {600, 1200}) {
    for (const std::string& name : names) std::filesystem::remove(out_ / name);
    watcher_->look();
    save(names[0], second);
    watcher_->look();
    save(names[2], second);
    watcher_->look();
    if (second == 600) save(names[1], second);
    EXPECT_TRUE(watcher_->finish());
    for (const std::string& name : names) EXPECT_TRUE(has_stored(name, 600)) << name;
  }
}

TEST_F(Watching, NumberedCopiesDoNotStandInForDeletedWeights) {
  const std::array<std::string, 2> names{"model.safetensors", "optimizer.safetensors"};
  for (const std::string& name : names) save(name, 0);
  save("epoch_10.safetensors", 2);
  ASSERT_TRUE(watcher_->finish());
  for (const std::string& name : names) std::filesystem::remove(out_ / name);
  save("best_epoch11.safetensors", 599);
  save(names[1], 600);
  EXPECT_TRUE(watcher_->finish());
  for (const std::string& name : names) EXPECT_TRUE(has_stored(name, 0)) << name;
}

TEST_F(Watching, KeepingWeightsWaitsForNewerTrainingState) {
  Tree keeping(temp_ / "keeping", {.create = true, .background = false, .keep_weights = true});
  const auto watcher = new_watcher(keeping);
  const auto save_tag = [&](const std::string& tag, int second, bool is_resumable) {
    save(tag + "/model.safetensors", second);
    if (is_resumable) save(tag + "/optimizer.safetensors", second);
    mark_end(tag);
    EXPECT_TRUE(watcher->finish());
  };
  save_tag("step-1", 0, true);
  std::filesystem::remove_all(out_ / "step-1");
  for (const char* tag : {"step-2-final", "merged", "step-3"}) {
    save_tag(tag, 600, false);
    EXPECT_TRUE(keeping.resolve("run/" + std::string(tag))) << tag;
    EXPECT_TRUE(keeping.resolve("run/step-1/optimizer.safetensors")) << tag;
  }
  save_tag("step-4", 1200, true);
  EXPECT_FALSE(keeping.resolve("run/step-1"));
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

// A fresh node resumes from a tag that is only on the remote.

#include <fmt/core.h>

#include <filesystem>

#include "support/checkpoints.h"
#include "support/mount.h"

namespace ckptfs::test {
namespace {

class ResumeTest : public MountTest {
 protected:
  static constexpr int kLastStep = 12;
  static constexpr uint64_t kTagBytes = 3 * kMiB;

  void SetUp() override {
    MountTest::SetUp();
    if (IsSkipped()) return;
    mount({"--remote", remote_, "--push"});
    for (int step = 1; step <= kLastStep; ++step) save(step);
    unmount();
    std::filesystem::remove_all(store_);
    mount({"--remote", remote_, "--push"});
  }

  std::string path(int step, const std::string& name) const {
    return at(fmt::format("run/step-{}/{}.safetensors", step, name));
  }

  void save(int step) {
    for (auto& [name, tensors] : files_) {
      nudge(tensors, 0.002, step);
      write_file(path(step, name), safetensors_bytes(tensors));
    }
  }

  void load(int step) const {
    for (const auto& [name, tensors] : files_) {
      EXPECT_TRUE(read_file(path(step, name)) == safetensors_bytes(tensors)) << name;
    }
  }

  static uint64_t bytes_in(const std::string& folder) {
    uint64_t bytes = 0;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
      if (entry.is_regular_file()) bytes += entry.file_size();
    }
    return bytes;
  }

  std::string remote_ = temp_ / "remote";
  // The two ranks' files have the same tensors, with other values.
  std::map<std::string, std::vector<NamedTensor>> files_{
      {"model", {random_weights("w", DType::bf16, {512, 1024}, 1)}},
      {"rank0/optimizer", {random_weights("exp_avg", DType::f32, {256, 1024}, 2)}},
      {"rank1/optimizer", {random_weights("exp_avg", DType::f32, {256, 1024}, 3)}}};
};

TEST_F(ResumeTest, TheFirstSaveIsADeltaEvenIfTheJobEndsAtOnce) {
  const uint64_t before = bytes_in(remote_);
  load(kLastStep);
  save(kLastStep + 1);
  unmount();
  EXPECT_LT(bytes_in(remote_), before + kTagBytes / 20);
  EXPECT_LT(bytes_in(store_ + "/packs"), kTagBytes) << "it holds two tags";

  std::filesystem::remove_all(store_);
  mount({"--remote", remote_});
  load(kLastStep + 1);
}

TEST_F(ResumeTest, ItIsADeltaWhenTheLoadedTagIsRotatedAwayFirst) {
  const uint64_t before = bytes_in(remote_);
  load(kLastStep);
  std::filesystem::remove_all(at(fmt::format("run/step-{}", kLastStep)));
  save(kLastStep + 1);
  unmount();
  EXPECT_LT(bytes_in(remote_), before + kTagBytes / 20);
}

TEST_F(ResumeTest, ReadingAndWritingOtherThingsCopiesNothing) {
  load(kLastStep);
  write_file(at("predictions.bin"), random_bytes(200 * kKiB, 1));
  ASSERT_TRUE(succeeds({"sync", mount_point_}));
  EXPECT_LT(bytes_in(store_ + "/packs"), 250 * kKiB);
}

TEST_F(ResumeTest, ASaveIsPackedThoughItsBaseCannotBeFetched) {
  unmount();
  mount({"--remote", remote_});
  // Enough to count as loaded, but not all of it.
  Bytes start(400 * kKiB);
  Os::real().open(path(kLastStep, "model"), Os::Open::read)->read(0, start);
  std::filesystem::rename(remote_, temp_ / "away");
  std::filesystem::remove_all(store_ + "/cache");
  save(kLastStep + 1);
  EXPECT_TRUE(succeeds({"sync", mount_point_}));
  load(kLastStep + 1);
}

}  // namespace
}  // namespace ckptfs::test

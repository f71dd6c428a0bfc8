// A file that cannot be packed must fail no command that has nothing to do with it.

#include <filesystem>
#include <fstream>

#include "ckptfs/ckptfs.h"
#include "support/checkpoints.h"
#include "support/mount.h"

namespace ckptfs::test {
namespace {

class TroubleTest : public MountTest {
 protected:
  // Leaves an edit of a file whose remote has gone away.
  void SetUp() override {
    MountTest::SetUp();
    if (IsSkipped()) return;
    write_file(temp_ / "far/w.bin", random_bytes(kMiB, 1));
    write_file(temp_ / "near/model.safetensors", model_);
    const std::string source = temp_ / "source";
    for (const std::string name : {"far", "near"}) {
      ASSERT_TRUE(succeeds({"import", temp_ / name, name, "--store", source}));
      ASSERT_TRUE(succeeds({"push", name, temp_ / (name + "-remote"), "--store", source}));
    }
    mount({"--remote", temp_ / "far-remote"});
    std::filesystem::remove_all(temp_ / "far-remote");
    std::ofstream(at("far/w.bin"), std::ios::app) << "x";
    ASSERT_TRUE(fails_saying(run_ckptfs({"sync", mount_point_}), {"far/w.bin is not packed"}));
  }

  const Bytes model_ = safetensors_bytes({random_weights("w", DType::f32, {64, 32}, 1)});
};

TEST_F(TroubleTest, CommandsThatMakeOtherTagsSucceed) {
  ASSERT_TRUE(succeeds({"import", temp_ / "near", at("a")}));
  ASSERT_TRUE(succeeds({"pull", temp_ / "near-remote", at("near")}));
  write_file(at("b/model.safetensors"),
             safetensors_bytes({random_weights("w", DType::f32, {64, 32}, 2)}));
  EXPECT_TRUE(succeeds({"merge", at("a"), at("near"), "--into", at("mean")}));
  ASSERT_TRUE(succeeds({"diff", at("b"), at("a"), "--patch", temp_ / "patch"}));
  EXPECT_TRUE(succeeds({"apply", at("b"), temp_ / "patch", "--into", at("patched")}));
  for (const std::string tag : {"a", "near", "mean", "patched"}) {
    EXPECT_EQ(read_file(at(tag + "/model.safetensors")), model_) << tag;
  }
}

TEST_F(TroubleTest, TheLibraryCommitsOtherTags) {
  ASSERT_TRUE(succeeds({"unmount", mount_point_, "--now"}));
  const v1::Store store(store_, v1::Access::write);
  v1::TagWriter writer = store.create_tag("new");
  writer.begin_file("model.safetensors");
  writer.write(model_.data(), model_.size());
  writer.commit();
  EXPECT_EQ(store.files("new"), Words{"new/model.safetensors"});
}

}  // namespace
}  // namespace ckptfs::test

// history, restore, gc and verify, as a user meets them.

#include <filesystem>

#include "support/checkpoints.h"
#include "support/mount.h"

namespace ckptfs::test {
namespace {

class RecoveryCommands : public MountTest {
 protected:
  static Bytes checkpoint(uint64_t seed) {
    return safetensors_bytes({random_weights("layer.weight", DType::f32, {300, 300}, seed)});
  }

  static bool prints(const Words& arguments, std::string_view phrase, int status = 0) {
    const Outcome outcome = run_ckptfs(arguments);
    EXPECT_EQ(outcome.status, status) << outcome;
    return outcome.out.find(phrase) != std::string::npos;
  }
};

TEST_F(RecoveryCommands, AnOverwrittenFileComesBackAndNothingIsLost) {
  mount({"--keep", "all"});
  for (const uint64_t seed : {1, 2, 3}) write_file(at("last.ckpt"), checkpoint(seed));
  write_file(at("last.ckpt"), ByteView(checkpoint(4)).first(1000));
  write_file(at("last.ckpt"), ByteView(checkpoint(5)).first(1000));
  EXPECT_TRUE(prints({"history", at("last.ckpt")}, "(incomplete)"));
  read_file(at("last.ckpt"));

  ASSERT_TRUE(succeeds({"restore", at("last.ckpt")}));
  EXPECT_TRUE(read_file(at("last.ckpt")) == checkpoint(3));
  ASSERT_TRUE(succeeds({"restore", at("last.ckpt"), "--version", "1", "--to", at("old/first")}));
  EXPECT_TRUE(read_file(at("old/first")) == checkpoint(1));
  ASSERT_TRUE(succeeds({"restore", at("last.ckpt")}));
  EXPECT_TRUE(read_file(at("last.ckpt")) == checkpoint(2));
  ASSERT_TRUE(succeeds({"restore", at("last.ckpt")}));
  EXPECT_TRUE(read_file(at("last.ckpt")) == checkpoint(3));

  EXPECT_TRUE(fails_saying(run_ckptfs({"restore", at("last.ckpt"), "--version", "9"}),
                           {"no version 9", "history"}));
  EXPECT_TRUE(fails_saying(run_ckptfs({"restore", at("last.ckpt"), "--to", at("old/first")}),
                           {"already exists"}));
  EXPECT_TRUE(fails_saying(run_ckptfs({"restore", at("never")}), {"nothing to restore"}));
}

TEST_F(RecoveryCommands, ADeletedTagComesBackWhole) {
  namespace fs = std::filesystem;
  mount();
  write_file(at("run/step-1/model"), checkpoint(1));
  write_file(at("run/step-1/rank0/optimizer"), checkpoint(2));
  write_file(at("run/step-1/done"), {});
  fs::create_symlink("model", at("run/step-1/link"));
  const auto saved_at = fs::last_write_time(at("run/step-1/model"));
  fs::remove_all(at("run"));
  const auto deleted_by = fs::last_write_time(mount_point_);
  remount();
  EXPECT_TRUE(prints({"status", mount_point_}, "2 deleted files"));
  EXPECT_FALSE(fs::exists(at("run")));

  ASSERT_TRUE(succeeds({"restore", at("run/step-1")}));
  EXPECT_EQ(names_in(at("run/step-1")), (Words{"done", "link", "model", "rank0"}));
  EXPECT_TRUE(read_file(at("run/step-1/link")) == checkpoint(1));
  EXPECT_TRUE(read_file(at("run/step-1/rank0/optimizer")) == checkpoint(2));
  EXPECT_EQ(fs::last_write_time(at("run/step-1/model")), saved_at);
  EXPECT_LT(fs::last_write_time(at("run/step-1")), deleted_by);
}

TEST_F(RecoveryCommands, AFolderIsRolledBackOnlyWhenAsked) {
  mount();
  write_file(at("tag/model"), checkpoint(1));
  write_file(at("tag/model"), checkpoint(2));
  write_file(at("tag/rank0/optimizer"), checkpoint(3));
  std::filesystem::remove_all(at("tag/rank0"));
  EXPECT_FALSE(std::filesystem::exists(at("tag/rank0")));
  ASSERT_TRUE(succeeds({"restore", at("tag")}));
  EXPECT_TRUE(read_file(at("tag/rank0/optimizer")) == checkpoint(3));
  EXPECT_TRUE(read_file(at("tag/model")) == checkpoint(2));
  EXPECT_TRUE(fails_saying(run_ckptfs({"restore", at("tag")}), {"lacks nothing", "--roll-back"}));
  EXPECT_TRUE(read_file(at("tag/model")) == checkpoint(2));
  ASSERT_TRUE(succeeds({"restore", at("tag"), "--roll-back"}));
  EXPECT_TRUE(read_file(at("tag/model")) == checkpoint(1));
}

TEST_F(RecoveryCommands, GcKeepsTheTrashUnlessToldNow) {
  mount();
  write_file(at("tag/model"), checkpoint(1));
  std::filesystem::remove_all(at("tag"));
  EXPECT_EQ(run_ckptfs({"gc", at("typo"), "--now"}).status, 1);
  EXPECT_EQ(run_ckptfs({"unmount", at("typo")}).status, 1);
  EXPECT_TRUE(fails_saying(run_ckptfs({"mount", temp_ / "other", store_}), {"is a store"}));
  EXPECT_TRUE(prints({"gc", mount_point_}, "--now drops it"));
  EXPECT_FALSE(names_in(store_ + "/packs").empty());
  ASSERT_TRUE(succeeds({"gc", mount_point_, "--now"}));
  EXPECT_TRUE(names_in(store_ + "/packs").empty());
  EXPECT_TRUE(fails_saying(run_ckptfs({"history", at("tag")}), {"no old version"}));
}

TEST_F(RecoveryCommands, SpaceComesBackByItself) {
  mount({"--trash", "1s"});
  write_file(at("tag/model"), checkpoint(1));
  ASSERT_TRUE(succeeds({"sync", mount_point_}));
  std::filesystem::remove_all(at("tag"));
  EXPECT_TRUE(eventually([&] { return names_in(store_ + "/packs").empty(); }));
}

TEST_F(RecoveryCommands, VerifyNamesTheDamageAndAGoodCopyMendsIt) {
  mount();
  write_file(at("tag/model"), checkpoint(1));
  ASSERT_TRUE(succeeds({"sync", mount_point_}));
  EXPECT_TRUE(prints({"verify", mount_point_}, "sound"));
  const std::string pack = store_ + "/packs/" + names_in(store_ + "/packs").at(0);
  Os::real().open(pack, Os::Open::write)->write(100'000, random_bytes(50'000, 1));
  EXPECT_TRUE(prints({"verify", mount_point_, "--repair"}, "cannot be mended", 1));
  EXPECT_TRUE(prints({"verify", mount_point_}, "tag/model", 1));
  EXPECT_TRUE(prints({"verify", mount_point_, "--json"}, "layer.weight", 1));

  write_file(temp_ / "copy/model", checkpoint(1));
  ASSERT_TRUE(succeeds({"import", temp_ / "copy", at("copy")}));
  EXPECT_TRUE(prints({"verify", mount_point_, "--repair"}, "sound"));
  EXPECT_TRUE(read_file(at("tag/model")) == checkpoint(1));
}

TEST_F(RecoveryCommands, ABadSectorIsMendedByAReadAndShownInStatus) {
  mount();
  write_file(at("tag/model"), checkpoint(1));
  unmount();
  const std::string pack = store_ + "/packs/" + names_in(store_ + "/packs").at(0);
  Os::real().open(pack, Os::Open::write)->write(8192, Bytes(4096));
  EXPECT_TRUE(prints({"verify", "--store", store_}, "this can be mended", 1));
  mount();
  EXPECT_TRUE(read_file(at("tag/model")) == checkpoint(1));
  EXPECT_TRUE(prints({"status", mount_point_}, "mended 1 sector"));
  EXPECT_TRUE(prints({"verify", mount_point_}, "sound"));
}

TEST_F(RecoveryCommands, AStoreAndItsRemoteMendEachOther) {
  namespace fs = std::filesystem;
  const std::string remote = temp_ / "remote";
  mount({"--remote", remote, "--push"});
  write_file(at("tag/model"), checkpoint(1));
  unmount();
  fs::remove(store_ + "/packs/" + names_in(store_ + "/packs").at(0));
  mount();
  EXPECT_TRUE(read_file(at("tag/model")) == checkpoint(1));
  EXPECT_TRUE(eventually([&] { return prints({"status", mount_point_}, "from a remote"); }));

  const std::string object = remote + "/data/" + names_in(remote + "/data").at(0);
  Os::real().open(object, Os::Open::write)->write(100, bytes_of("damage"));
  EXPECT_TRUE(prints({"verify", "--remote", remote}, "parity can mend it", 1));
  EXPECT_TRUE(prints({"verify", "--repair", "--remote", remote}, "from its parity"));
  fs::remove(object);
  EXPECT_TRUE(prints({"verify", "--repair", "--remote", remote}, "tag/model", 1));
  EXPECT_TRUE(prints({"verify", mount_point_, "--repair", "--remote", remote}, "sent 1 file"));
  EXPECT_TRUE(prints({"verify", "--remote", remote}, "0 damaged"));
}

TEST_F(RecoveryCommands, ALostIndexIsRefusedThenRebuilt) {
  mount();
  write_file(at("tag/model"), checkpoint(1));
  unmount();
  std::filesystem::remove(store_ + "/index.sqlite");
  EXPECT_TRUE(fails_saying(run_ckptfs({"mount", store_, mount_point_}), {"verify --repair"}));
  ASSERT_TRUE(succeeds({"verify", "--repair", "--store", store_}));
  mount();
  EXPECT_TRUE(read_file(at("tag/model")) == checkpoint(1));
}

}  // namespace
}  // namespace ckptfs::test

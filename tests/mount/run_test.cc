// `ckptfs run` and mount.ckptfs.

#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "cli/mount_helper.h"
#include "support/mount.h"

namespace ckptfs::test {
namespace {

class RunTest : public MountTest {
 protected:
  // The script gets the mount point as $1 and a scratch folder as $2.
  Words running(const std::string& script, const Words& flags = {}) const {
    Words words{program(), "run", store_, mount_point_};
    words.insert(words.end(), flags.begin(), flags.end());
    words.insert(words.end(), {"--", "sh", "-c", script, "sh", mount_point_, temp_ / ""});
    return words;
  }

  bool job_gets_ready() const {
    return eventually([&] { return std::filesystem::exists(temp_ / "ready"); });
  }

  void expect_unmounted_with(const std::string& file, std::string_view text) const {
    EXPECT_FALSE(is_mounted(mount_point_));
    const Outcome status = run_ckptfs({"status", "--json", "--store", store_});
    EXPECT_NE(status.out.find("\"pending_bytes\": 0"), std::string::npos) << status;
    ASSERT_TRUE(succeeds({"export", "--store", store_, file, temp_ / "copy"}));
    EXPECT_EQ(text_of(read_file(temp_ / "copy")), text);
  }
};

TEST_F(RunTest, PacksUnmountsAndPassesOnTheStatus) {
  EXPECT_EQ(Process(running("echo saved >$1/a; exit 7")).finish().status, 7);
  expect_unmounted_with("a", "saved\n");
}

TEST_F(RunTest, PassesWordsAsTheyAre) {
  const Outcome outcome = run_ckptfs(
      {"run", store_, mount_point_, "--", "printf", "<%s>", "[a,b]", "--help", "--", "", "sync"});
  EXPECT_EQ(outcome.out, "<[a,b]><--help><--><><sync>") << outcome;
  EXPECT_TRUE(fails_saying(run_ckptfs({"run", store_, mount_point_, "sh", "-c"}), {"after --"}, 2));
}

TEST_F(RunTest, UnmountsWhenTheJobCannotStartOrIsKilled) {
  EXPECT_TRUE(fails_saying(run_ckptfs({"run", store_, mount_point_, "--", temp_ / "none"}),
                           {"cannot run"}, 127));
  EXPECT_EQ(Process(running("kill -KILL $$")).finish().status, 128 + SIGKILL);
  EXPECT_FALSE(is_mounted(mount_point_));
}

// Slurm signals every process of a job, the mount's included.
TEST_F(RunTest, TheJobCanSaveAfterSignalsToEveryProcess) {
  Process run(running(R"(
    read -r mount job </proc/$PPID/task/$PPID/children
    trap 'printf warned >$1/a; for s in TERM USR1 USR2; do kill -$s $mount; done; kill $PPID' USR1
    trap 'sleep 0.05; printf " and saved" >>$1/a; exit 0' TERM
    touch $2/ready
    while :; do sleep 0.01; done)"));
  ASSERT_TRUE(job_gets_ready());
  run.signal(SIGUSR1);
  const Outcome outcome = run.finish();
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_EQ(outcome.err.find("kill"), std::string::npos) << outcome;
  expect_unmounted_with("a", "warned and saved");
}

TEST_F(RunTest, EndsWhatTheJobLeavesBehind) {
  const Words words =
      running("trap '' TERM; exec >$1/a; echo open; sleep 100 & echo $! >$2/pid", {"--grace", "0"});
  EXPECT_TRUE(fails_saying(Process(words).finish(), {"ended 1 program"}, 0));
  EXPECT_NE(kill(std::stoi(std::string(text_of(read_file(temp_ / "pid")))), 0), 0);
  expect_unmounted_with("a", "open\n");
}

TEST_F(RunTest, PushesBeforeItEndsAndFailsIfItCannot) {
  const Words flags{"--remote", temp_ / "remote", "--push"};
  const Outcome pushed = Process(running("mkdir $1/step-1; echo 1 >$1/step-1/a", flags)).finish();
  EXPECT_EQ(pushed.status, 0) << pushed;
  EXPECT_TRUE(succeeds({"pull", temp_ / "remote", ".", "--store", temp_ / "other"}));
  EXPECT_TRUE(succeeds({"export", "step-1/a", temp_ / "copy", "--store", temp_ / "other"}));

  const std::string outage = "mv $2/remote $2/gone; touch $2/remote; echo 2 >$1/step-1/b";
  EXPECT_TRUE(fails_saying(Process(running(outage, flags)).finish(), {"next mount"}));
  EXPECT_FALSE(is_mounted(mount_point_));
}

TEST_F(RunTest, PushesTheRestWhenOneFileCannotBePacked) {
  const Words flags{"--remote", temp_ / "remote", "--push"};
  EXPECT_EQ(Process(running("echo 1 >$1/old.log", flags)).finish().status, 0);
  std::filesystem::remove_all(store_);
  std::filesystem::remove_all(temp_ / "remote/data");
  const std::string job = "echo 2 >>$1/old.log; mkdir $1/step-1; echo 3 >$1/step-1/a";
  EXPECT_TRUE(fails_saying(Process(running(job, flags)).finish(), {"old.log is not packed"}));
  EXPECT_TRUE(succeeds({"pull", temp_ / "remote", "step-1", "--store", temp_ / "other"}));
  EXPECT_TRUE(fails_saying(
      Process({program(), "sync", "--uploads", "--store", temp_ / "other"}).finish(), {"--push"}));
}

TEST_F(RunTest, ReportsAMountThatDied) {
  const Words words = running(R"(
    read -r mount job </proc/$PPID/task/$PPID/children
    kill -KILL $mount
    while test -e /proc/$mount; do sleep 0.01; done)");
  EXPECT_TRUE(fails_saying(Process(words).finish(), {"the mount died"}));
  EXPECT_FALSE(is_mounted(mount_point_));
}

TEST_F(RunTest, LeavesTheMountToItsJobWhenKilled) {
  EXPECT_EQ(Process(running("kill -KILL $PPID")).finish().status, 128 + SIGKILL);
  write_file(at("a"), bytes_of("later"));
  unmount();
  expect_unmounted_with("a", "later");
}

TEST(MountHelperTest, TurnsFstabOptionsIntoFlags) {
  const std::string options =
      R"(ro,noauto,nofail,_netdev,x-systemd.after=a,cache=2G,remote="/a,b",allow_other,setuid=me)";
  const cli::HelperRequest request = cli::read_helper_request({"/s", "/d", "-n", "-o", options});
  EXPECT_EQ(request.words, (Words{"mount", "/s", "/d", "--read-only", "--cache=2G", "--remote=/a,b",
                                  "--allow-other"}));
  EXPECT_EQ(request.user, "me");
}

TEST_F(RunTest, TheHelperMountsAndSpeaksMountsStatuses) {
  const std::string helper = temp_ / "mount.ckptfs";
  std::filesystem::create_symlink(program(), helper);
  const auto run = [&](const std::string& flags, const std::string& options) {
    return Process({helper, store_, mount_point_, flags, "-o", options}).finish();
  };
  EXPECT_TRUE(fails_saying(run("-n", "cach=1G"), {"unknown option cach"}, 1));
  EXPECT_TRUE(fails_saying(run("-n", "cache"), {"cache=SIZE"}, 1));
  EXPECT_TRUE(fails_saying(run("-n", "ro"), {"not a ckptfs store"}, 32));
  EXPECT_EQ(run("-f", "rw").status, 0);
  EXPECT_FALSE(is_mounted(mount_point_));
  EXPECT_EQ(run("-s", "rw,unheard_of,keep=all").status, 0);
  EXPECT_TRUE(is_mounted(mount_point_));
}

}  // namespace
}  // namespace ckptfs::test

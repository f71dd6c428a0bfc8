// Finding the tag to resume from: waiting, outages, attempts, and a remote with no mount.

#include <fmt/core.h>
#include <sys/xattr.h>

#include <csignal>
#include <filesystem>
#include <map>

#include "base/text.h"
#include "support/checkpoints.h"
#include "support/mount.h"

namespace ckptfs::test {
namespace {

class LatestCommand : public MountTest {
 protected:
  static Bytes weights(uint64_t seed) {
    return safetensors_bytes({random_weights("w", DType::f32, {200, 200}, seed)});
  }
  void save(int step) const {
    write_file(at(fmt::format("run/step-{}/model.safetensors", step)), weights(step));
  }
  void mount_node(const std::string& name) {
    store_ = temp_ / name;
    mount({"--remote", remote_, "--push"});
  }
  // The name that `latest` prints and its exit status, as in "step-1 0".
  static std::string answer_of(const Outcome& outcome) {
    return fmt::format("{} {}", base_name(outcome.out.substr(0, outcome.out.find('\n'))),
                       outcome.status);
  }
  std::string latest() const { return answer_of(run_ckptfs({"latest", at("run")})); }
  static void damage_largest_file_in(const std::string& folder) {
    std::filesystem::path largest;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
      if (entry.is_regular_file() && (largest.empty() || entry.file_size() > file_size(largest)))
        largest = entry.path();
    }
    Bytes bytes = read_file(largest);
    bytes[bytes.size() / 2] ^= 1;
    std::filesystem::remove_all(largest.parent_path() / "../parity");
    std::filesystem::remove(largest);
    write_file(largest, bytes);
  }

  const std::string remote_ = temp_ / "remote";
};

TEST_F(LatestCommand, WaitEndsWithANewerCompleteTag) {
  mount();
  Process first({program(), "latest", at("run"), "--wait", ""});
  save(1);
  EXPECT_EQ(answer_of(first.finish()), "step-1 0");

  Process next({program(), "latest", at("run"), "--wait", at("run/step-1")});
  write_file(at("run/step-3/model.safetensors"), ByteView(weights(3)).first(1000));
  EXPECT_TRUE(fails_saying(run_ckptfs({"latest", at("run"), "--wait", "step-1", "--timeout", "1s"}),
                           {"no newer checkpoint"}));
  save(2);
  EXPECT_EQ(answer_of(next.finish()), "step-2 0");

  std::filesystem::remove_all(at("run/step-1"));
  EXPECT_EQ(answer_of(run_ckptfs({"latest", at("run"), "--wait", "ckpt/run/step-1"})), "step-2 0");
  EXPECT_TRUE(fails_saying(run_ckptfs({"latest", at("run"), "step-1"}), {"needs --wait"}, 2));
}

TEST_F(LatestCommand, WaitHoldsUpNeitherAnUnmountNorAMount) {
  mount();
  save(1);
  Process interrupted({program(), "latest", at("run"), "--wait", "step-1"});
  Process waiting({program(), "latest", "run", "--store", store_, "--wait", "step-1"});
  EXPECT_EQ(run_ckptfs({"latest", at("run"), "--wait", "step-1", "--timeout", "1s"}).status, 1);
  interrupted.signal(SIGTERM);
  EXPECT_EQ(interrupted.finish().status, 128 + SIGTERM);
  unmount();
  EXPECT_EQ(answer_of(waiting.finish()), " 1");
  EXPECT_TRUE(fails_saying(run_ckptfs({"latest", "run", "--store", store_, "--wait", "step-1"}),
                           {"mount it first"}));
}

TEST_F(LatestCommand, ARemoteNeedsNoMount) {
  const std::string scratch = temp_ / "tmp";
  std::filesystem::create_directory(scratch);
  const auto on_remote = [&](Words words) {
    words.insert(words.begin(), {"env", "TMPDIR=" + scratch, program()});
    words.insert(words.end(), {"--remote", remote_});
    return words;
  };
  const auto objects = [&] {
    std::map<std::string, std::filesystem::file_time_type> times;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(remote_))
      times[entry.path()] = entry.last_write_time();
    return times;
  };
  Process waiting(on_remote({"latest", "run", "--wait"}));
  mount_node("writer");
  save(1);
  unmount();
  EXPECT_EQ(waiting.finish().out, "run/step-1\n");

  const auto before = objects();
  EXPECT_EQ(Process(on_remote({"latest", "run"})).finish().out, "run/step-1\n");
  EXPECT_NE(Process(on_remote({"log"})).finish().out.find("step-1"), std::string::npos);
  EXPECT_EQ(Process(on_remote({"export", "run/step-1", temp_ / "out"})).finish().status, 0);
  EXPECT_TRUE(read_file(temp_ / "out/model.safetensors") == weights(1));
  EXPECT_EQ(Process(on_remote({"verify"})).finish().status, 0);
  EXPECT_EQ(Process(on_remote({"export", "none", temp_ / "none"})).finish().status, 1);
  EXPECT_TRUE(objects() == before);

  damage_largest_file_in(remote_);
  const Outcome damaged = Process(on_remote({"verify"})).finish();
  EXPECT_EQ(damaged.status, 1);
  EXPECT_NE(damaged.out.find("Damaged: run/step-1/model.safetensors"), std::string::npos)
      << damaged;
  EXPECT_EQ(names_in(scratch), Words{});
}

TEST_F(LatestCommand, AnOutageIsNoFreshStart) {
  mount_node("writer");
  save(1);
  save(2);
  unmount();
  mount({"--remote", remote_});
  std::filesystem::rename(remote_, temp_ / "away");
  EXPECT_EQ(latest(), "step-2 3");
  EXPECT_EQ(answer_of(run_ckptfs({"latest", at("unknown")})), "unknown 3");
  EXPECT_EQ(answer_of(run_ckptfs({"latest", "run", "--remote", remote_})), "run 3");
  std::filesystem::rename(temp_ / "away", remote_);
  EXPECT_EQ(latest(), "step-2 0");
  unmount();

  mount_node("reader");
  unmount();
  std::filesystem::rename(remote_, temp_ / "away");
  mount_node("reader");
  EXPECT_EQ(latest(), "step-2 3");
}

TEST_F(LatestCommand, DamageIsNoFreshStart) {
  mount();
  save(1);
  unmount();
  damage_largest_file_in(store_ + "/packs");
  mount();
  ASSERT_EQ(run_ckptfs({"verify", mount_point_}).status, 1);
  EXPECT_EQ(latest(), "step-1 3");
}

// A tag whose files two nodes write.
struct TwoNodeLayout {
  std::string name;
  std::string fixture;
  std::array<Words, 2> files;
};

class TwoAttempts : public LatestCommand, public testing::WithParamInterface<TwoNodeLayout> {
 protected:
  void save_part(int node, const std::string& mount_point) const {
    const std::string tag = mount_point + "/run/step-3/";
    for (const std::string& name : GetParam().files.at(node)) {
      write_file(tag + name, read_fixture(GetParam().fixture + "/" + name));
    }
  }
  void save_part(int node) const { save_part(node, mount_point_); }
  void run_node(const std::string& name, int node) {
    mount_node(name);
    save_part(node);
    unmount();
  }
};

TEST_P(TwoAttempts, HalvesOfTwoAreNotOneTag) {
  run_node("old-1", 1);
  run_node("new-0", 0);
  mount_node("fresh");
  EXPECT_TRUE(fails_saying(run_ckptfs({"latest", at("run")}), {"earlier attempt", "setfattr"}));
  ASSERT_EQ(removexattr(at("run/step-3").c_str(), "user.ckptfs.attempt"), 0);
  EXPECT_EQ(latest(), "step-3 0");
}

TEST_P(TwoAttempts, AnOldHalfThatIsPushedLateDoesNotCount) {
  run_node("old-0", 0);
  store_ = temp_ / "old-1";
  mount();
  save_part(1);
  unmount();
  run_node("new-0", 0);
  mount_node("old-1");
  unmount();
  mount_node("fresh");
  EXPECT_TRUE(fails_saying(run_ckptfs({"latest", at("run")}), {"earlier attempt"}));
}

TEST_P(TwoAttempts, ANewAttemptThatEndsIsComplete) {
  run_node("old-1", 1);
  mount_node("new-0");
  const std::string other = temp_ / "other";
  ASSERT_TRUE(succeeds({"mount", temp_ / "new-1", other, "--remote", remote_, "--push"}));
  const std::shared_ptr<void> mounted(nullptr, [&](void*) { run_ckptfs({"unmount", other}); });
  save_part(0);
  save_part(1, other);
  ASSERT_TRUE(succeeds({"sync", "--uploads", other}));
  EXPECT_EQ(latest(), "step-3 0");
  unmount();
  mount_node("fresh");
  EXPECT_EQ(latest(), "step-3 0");
}

TEST_P(TwoAttempts, AskingInMidSaveStartsNoAttempt) {
  mount();
  save_part(1);
  EXPECT_EQ(latest(), " 1");
  save_part(0);
  EXPECT_EQ(latest(), "step-3 0");
}

TEST_P(TwoAttempts, SavingAgainInOneMountStartsOne) {
  mount();
  save_part(0);
  EXPECT_EQ(latest(), " 1");
  save_part(0);
  EXPECT_EQ(latest(), " 1");
  EXPECT_GT(getxattr(at("run/step-3").c_str(), "user.ckptfs.attempt", nullptr, 0), 0);
  save_part(1);
  EXPECT_EQ(latest(), "step-3 0");
}

INSTANTIATE_TEST_SUITE_P(
    Layouts, TwoAttempts,
    testing::Values(
        TwoNodeLayout{"dcp", "dcp/step-3", {Words{"__0_0.distcp", ".metadata"}, {"__1_0.distcp"}}},
        TwoNodeLayout{
            "deepspeed",
            "deepspeed/2-ranks/zero1/global_step3",
            {Words{"mp_rank_00_model_states.pt", "bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt"},
             {"bf16_zero_pp_rank_1_mp_rank_00_optim_states.pt"}}}),
    [](const auto& layout) { return layout.param.name; });

}  // namespace
}  // namespace ckptfs::test

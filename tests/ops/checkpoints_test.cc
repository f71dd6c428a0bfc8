#include "checkpoint/latest.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/joined/join.h"
#include "checkpoint/names.h"
#include "support/test_store.h"

namespace ckptfs::test {
namespace {

using Paths = std::vector<std::string>;

class Latest : public testing::Test {
 protected:
  // Returns the paths that the files got.
  Paths copy_fixture(const std::string& fixture, const std::string& to) {
    namespace fs = std::filesystem;
    const fs::path from = fs::path(CKPTFS_FIXTURES) / fixture;
    Paths paths;
    for (const auto& entry : fs::recursive_directory_iterator(from)) {
      if (!entry.is_regular_file()) continue;
      paths.push_back(join_path(to, entry.path().lexically_relative(from).string()));
      store.write(paths.back(), read_file(entry.path()));
    }
    return paths;
  }

  void save(const std::string& path) { store.write(path, weights); }
  void save_at(const std::string& path, Time mtime) {
    save(path);
    store->change(store.ino(path), {.mtime = mtime});
  }
  void text(const std::string& path, std::string_view text) { store.write(path, bytes_of(text)); }
  void link(const std::string& name, const std::string& target) {
    store->make(store.ino("run"), name, {.mode = S_IFLNK | 0777, .target = target});
  }
  void save_as_trainer(const std::string& tag) {
    text(tag + "/config.json", "{}");
    save(tag + "/model.safetensors");
    text(tag + "/trainer_state.json", R"({"log": [{"loss": NaN, "norm": -Infinity}]})");
  }

  // Also sets `reasons`.
  std::string latest(const std::string& folder = "run",
                     checkpoint::Newest order = checkpoint::Newest::by_step) {
    std::string newest;
    reasons.clear();
    checkpoint::visit_checkpoints(store.tree(), folder, order,
                                  [&](const checkpoint::FoundTag& found) {
                                    reasons += found.why_incomplete;
                                    if (found.why_incomplete.empty() && !found.lacks_trainer_state)
                                      newest = found.path;
                                    return newest.empty();
                                  });
    return newest;
  }

  void expect_latest(const std::string& path, std::string_view reason) {
    EXPECT_EQ(latest(), path) << reasons;
    EXPECT_NE(reasons.find(reason), std::string::npos) << reasons;
  }

  // The tag is alone in its run, so that no earlier save gives the loss away.
  void expect_every_file_needed(const std::string& fixture, const std::string& tag) {
    const Paths files = copy_fixture(fixture, "run/" + tag);
    ASSERT_FALSE(files.empty());
    for (const std::string& path : files) {
      ASSERT_EQ(latest(), "run/" + tag) << fixture << ": " << reasons;
      const Bytes whole = store.read(path);
      for (const size_t size : {size_t{0}, size_t{3}, whole.size() / 2, whole.size() - 1}) {
        store.write(path, ByteView(whole).first(size));
        EXPECT_EQ(latest(), "") << fixture << ": " << path << " cut to " << size;
      }
      store.remove(path);
      EXPECT_EQ(latest(), "") << fixture << ": " << path << " removed";
      store.write(path, whole);
    }
    store->sync();
    EXPECT_EQ(latest(), "run/" + tag) << fixture << ": " << reasons;
    store.remove("run");
  }

  SimulatedOs disk;
  TestStore store{disk};
  Bytes weights = safetensors_bytes({random_weights("w", DType::f32, {300}, 1)});
  std::string reasons;
};

TEST(StepNames, OnlyAnnouncedWholeNumbersAreSteps) {
  using Steps = std::vector<uint64_t>;
  EXPECT_EQ(checkpoint::parse_step_name("loss=0.3-epoch=2-step=30.ckpt").steps, (Steps{2, 30}));
  EXPECT_EQ(checkpoint::parse_step_name("Global_Step007").steps, Steps{7});
  EXPECT_EQ(checkpoint::parse_step_name("42").steps, Steps{42});
  for (const char* name : {"", "version_0", "ckpt-0.93.pt", "ckpt-2025-01-31", "step-",
                           "step-99999999999999999999999"}) {
    EXPECT_FALSE(checkpoint::is_step_name(name)) << name;
  }
}

TEST(StepNames, ScoresAndSettingsDoNotCount) {
  using checkpoint::place_in_series;
  for (const auto& [lower, higher] : std::vector<std::pair<std::string, std::string>>{
           {"epoch=9-val_loss=0.31.ckpt", "epoch=10-val_loss=-1.2e-05.ckpt"},
           {"reward=12-step=9.pt", "reward=nan-step=10.pt"},
           {"weights.09-0.92.hdf5", "weights.10-0.13.hdf5"},
           {"checkpoint-09-0.92.h5", "checkpoint-10-0.91.h5"},
           {"model_9.ckpt", "model_11.ckpt"},
           {"model009000.pt", "model010000.pt"},
           {"ep9-ba900-rank0.pt", "ep10-ba1000-rank0.pt"},
           {"step=9-consumed_samples=72.ckpt", "step=10-consumed_samples=80.0-last.ckpt"},
           {"step_900_20261201-091500.pt", "step_1000_20261202-101500.pt"},
           {"step_900_2026-12-01_09-15", "step_1000_2026-12-02_10-15"},
           {"step_900-7be01d.pt", "step_1000-a3f9c2.pt"},
           {"checkpoint-20-backup", "checkpoint-100"},
           {"checkpoint_2_10000000.pt", "checkpoint_2_20000000.pt"},
           {"9_net_G.pth", "10_net_G.pth"},
           {"checkpoint_2_900.pt", "checkpoint_2_1000.pt"}}) {
    EXPECT_EQ(place_in_series(lower).series, place_in_series(higher).series) << lower;
    EXPECT_LT(place_in_series(lower).steps, place_in_series(higher).steps) << lower;
  }
  EXPECT_NE(place_in_series("lr0.01-step5").series, place_in_series("lr0.02-step6").series);
  for (const char* name : {"resnet50.pt", "llama-7b", "seed_3.pt", "model-v2.ckpt", "fold_1",
                           "01-31-2025.pt", "model-00001-of-00002.bin"}) {
    EXPECT_TRUE(place_in_series(name).steps.empty()) << name;
  }
}

TEST_F(Latest, PassesOverASaveThatWasKilledAfterAnyOfItsFiles) {
  const auto ranks = [](std::string_view before, std::string_view after) {
    return Paths{fmt::format("{}0{}", before, after), fmt::format("{}1{}", before, after)};
  };
  const auto both = [](Paths first, const Paths& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
  };
  const Paths sharded{"__0_0.distcp", "__1_0.distcp", ".metadata"};
  const std::string tracker = "../latest_checkpointed_iteration.txt";
  struct Layout {
    std::string tag;  // with # for the step
    Paths files;      // in the order of writing
  };
  for (const Layout& layout : std::vector<Layout>{
           {"global_step_#", both(both(ranks("actor/model_world_size_2_rank_", ".pt"),
                                       ranks("actor/optim_world_size_2_rank_", ".pt")),
                                  {"data.pt", tracker})},
           {"iter_000000#", both(sharded, {"metadata.json", "train_state.pt",
                                           "../latest_train_state.pt", tracker})},
           {"step-#", sharded},
           {"step-#",
            {"model_0.pt", "model_1.pt", "optimizer_0.pt", "optimizer_1.pt", "metadata.pkl"}},
           {"epoch=0-step=#.ckpt", both(sharded, {"meta.pt"})},
           {"checkpoint_#", both({"model.safetensors", "optimizer.bin", "scheduler.bin"},
                                 ranks("random_states_", ".pkl"))},
           {"step_#", both(ranks("rank", ".pt"), {"rank2.pt"})},
           {"step_#", ranks("rank_", "/model.pt")}}) {
    std::string whole;
    for (const char step : {'1', '2', '3'}) {
      std::string tag = "run/" + layout.tag;
      std::ranges::replace(tag, '#', step);
      for (const std::string& name : layout.files) {
        if (step > '1') {
          EXPECT_EQ(latest(), whole) << tag << " before " << name;
        }
        const std::string path =
            name.starts_with("../") ? "run" + name.substr(2) : join_path(tag, name);
        if (std::ranges::count(sharded, name) > 0) {
          store.write(path, read_fixture("dcp/step-2/" + name));
        } else if (name == tracker || name.ends_with(".json")) {
          text(path, name == tracker ? std::string(1, step) : "{}");
        } else {
          save(path);
        }
      }
      ASSERT_EQ(latest(), tag) << reasons;
      whole = tag;
    }
    store.remove("run");
  }
}

TEST_F(Latest, TellsLostRanksFromAJobThatWentOnWithFewer) {
  for (const char* name : {"model_world_size_3_rank_0.pt", "model_world_size_3_rank_1.pt"}) {
    save(join_path("run/step-1", name));
  }
  expect_latest("", "model_world_size_3_rank_2.pt is missing");
  store.remove("run");
  for (const char* name : {"rank0.pt", "rank1.pt", "rank3.pt"}) save(join_path("run/step-1", name));
  expect_latest("", "rank2.pt is missing");
  save("run/step-1/rank2.pt");
  save("run/step-2/rank0.pt");
  save("run/step-2/rank1.pt");
  expect_latest("run/step-1", "2 of the 4 files");
  weights = safetensors_bytes({random_weights("w", DType::f32, {600}, 1)});
  save("run/step-2/rank0.pt");
  save("run/step-2/rank1.pt");
  expect_latest("run/step-2", "");
  save("run/step-3/adapter_rank_8.safetensors");
  expect_latest("run/step-3", "");
}

TEST_F(Latest, TakesDeepSpeedsSequenceParallelNames) {
  copy_fixture("deepspeed/2-ranks/zero3/global_step3", "run/global_step3");
  for (const std::string_view name : {"bf16_zero_pp_rank_1_mp_rank_0#_optim_states.pt",
                                      "zero_pp_rank_1_mp_rank_0#_model_states.pt"}) {
    std::string from = join_path("run/global_step3", name);
    std::string to = from;
    std::ranges::replace(from, '#', '0');
    std::ranges::replace(to, '#', '1');
    store.rename(from, to);
  }
  expect_latest("run/global_step3", "");
  EXPECT_FALSE(checkpoint::join_tag(store.tree(), "run/global_step3").model.tensors.empty());
  store.remove("run/global_step3/zero_pp_rank_1_mp_rank_01_model_states.pt");
  expect_latest("", "zero_pp_rank_1");
}

TEST_F(Latest, PrintsTheIndexOfKerassShards) {
  const Paths files = copy_fixture("keras/sharded", "run");
  ASSERT_GT(files.size(), 2);
  for (const std::string& path : files) {
    ASSERT_EQ(latest(), "run/model.weights.json") << reasons;
    const Bytes whole = store.read(path);
    store.write(path, ByteView(whole).first(whole.size() - 2));
    expect_latest("", "cut short");
    store.write(path, whole);
  }
  store.remove("run/model.weights.json");
  EXPECT_EQ(latest(), "");
}

TEST_F(Latest, SaysWhenALowerStepWasSavedLater) {
  save_at("run/step-9/model.safetensors", 100);
  save_at("run/step-10/model.safetensors", 200);
  const auto choose = [&] {
    return checkpoint::choose_latest(store.tree(), "run", checkpoint::Newest::by_step);
  };
  text("run/step-9/results.json", "{}");
  EXPECT_EQ(choose().saved_later, std::nullopt);
  save_at("run/step-9/model.safetensors", 300);
  EXPECT_EQ(choose().path, "run/step-10");
  EXPECT_EQ(choose().saved_later, "run/step-9");
}

TEST_F(Latest, HolesAreZerosUnlessRoomWasMadeAndLeftUnfilled) {
  const auto flaw_after = [&](const std::function<void(Handle&)>& write) {
    write(*store.open("file", O_WRONLY | O_TRUNC));
    const Flaw staged = store->view(store.ino("file"))->flaw();
    store.reopen();
    EXPECT_EQ(store->view(store.ino("file"))->flaw(), staged);
    store->sync();
    EXPECT_EQ(store->view(store.ino("file"))->flaw(), staged);
    return staged;
  };
  const Bytes part(5000, 7);
  EXPECT_EQ(flaw_after([&](Handle& file) {
              file.write(9000, part);
              file.write(30000, part);
              file.truncate(90000);
            }),
            Flaw::none);
  EXPECT_EQ(flaw_after([&](Handle& file) {
              file.truncate(10000);
              file.write(0, part);
            }),
            Flaw::unwritten);
  store.open("file", O_WRONLY)->write(5000, part);
  EXPECT_EQ(store->view(store.ino("file"))->flaw(), Flaw::none);
}

TEST_F(Latest, NeedsEveryFileOfARealShardedSave) {
  expect_every_file_needed("dcp/step-3", "step-3");
  expect_every_file_needed("paddle/sharded/step-3", "step-3");
  for (const std::string run :
       {"2-ranks/zero1", "2-ranks/zero3", "3-ranks/zero2", "3-ranks/zero3"}) {
    expect_every_file_needed("deepspeed/" + run + "/global_step3", "global_step3");
  }
}

TEST_F(Latest, DistrustsDeepSpeedsLatestFileAlsoInsideTrainers) {
  const std::string lagging = "global_step3/bf16_zero_pp_rank_1_mp_rank_00_optim_states.pt";
  copy_fixture("deepspeed/2-ranks/zero2", "run");
  expect_latest("run/global_step3", "");
  store.remove("run/" + lagging);
  expect_latest("run/global_step2", "partition count");
  store.remove("run/global_step3/bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt");
  expect_latest("run/global_step2", "optimizer states are missing");

  store.remove("run");
  copy_fixture("deepspeed/2-ranks/zero2", "run/checkpoint-3");
  save_as_trainer("run/checkpoint-3");
  expect_latest("run/checkpoint-3", "");
  EXPECT_EQ(latest("run/checkpoint-3"), "run/checkpoint-3");
  store.remove("run/checkpoint-3/" + lagging);
  expect_latest("", "global_step3: bf16_zero_pp_rank_1");
}

TEST_F(Latest, WaitsForOrbaxToCommit) {
  copy_fixture("orbax", "run");
  expect_latest("run/3", "");
  store.rename("run/3/default", "run/3/default.orbax-checkpoint-tmp");
  expect_latest("run/2", "final name");
  store.rename("run/3/default.orbax-checkpoint-tmp", "run/3/default");
  store.remove("run/3/commit_success.txt");
  expect_latest("run/3", "");
  text("run/3/_CHECKPOINT_METADATA", R"({"commit_timestamp_nsecs": null})");
  expect_latest("run/2", "not committed");
  store.remove("run/3");
  store.rename("run/2", "run/2.orbax-checkpoint-tmp-17");
  expect_latest("", "final name");
}

TEST_F(Latest, FollowsMegatronsTracker) {
  copy_fixture("dcp/step-2", "run/iter_0000002");
  expect_latest("", "metadata.json");
  text("run/iter_0000002/metadata.json", "{}");
  copy_fixture("dcp/step-3", "run/iter_0000003");
  text("run/iter_0000003/metadata.json", "{}");
  text("run/latest_checkpointed_iteration.txt", "2\n");
  expect_latest("run/iter_0000002", "still at 2");
  text("run/latest_checkpointed_iteration.txt", "");
  expect_latest("run/iter_0000003", "");
}

TEST_F(Latest, NeedsEveryShardAndTheIndex) {
  const std::string index = R"({"weight_map": {"a": "model-00001-of-00002.safetensors",
                                               "b": "model-00002-of-00002.safetensors"}})";
  text("run/tuned/config.json", "{}");
  save("run/tuned/model-00001-of-00002.safetensors");
  expect_latest("", "model-00002-of-00002.safetensors is missing");
  save("run/tuned/model-00002-of-00002.safetensors");
  expect_latest("", "shard index");
  text("run/tuned/model.safetensors.index.json", index.substr(0, 40));
  expect_latest("", "cut short");
  text("run/tuned/model.safetensors.index.json", index);
  expect_latest("run/tuned", "");
  EXPECT_EQ(latest("run/tuned"), "run/tuned");
  store.remove("run/tuned/model-00001-of-00002.safetensors");
  expect_latest("", "index.json calls for");
}

TEST_F(Latest, ATemporaryFileCountsUntilTheTagIsSavedAgain) {
  save_at("run/last/model.safetensors", 1);
  store.open("run/last/.tmpAb12Cd", O_WRONLY)->truncate(weights.size());
  expect_latest("run/last", "");  // the file that it was to replace still stands
  store.open("run/last/.tmpAb12Cd", O_WRONLY)->truncate(2 * weights.size());
  store->change(store.ino("run/last/.tmpAb12Cd"), {.mtime = 2});
  expect_latest("", ".tmpAb12Cd");
  save_at("run/last/optimizer.safetensors", 3);
  expect_latest("run/last", "");
}

TEST_F(Latest, TakesTrainersLastFilesAsHints) {
  text("run/checkpoint-9/config.json", "{}");
  save("run/checkpoint-9/model.safetensors");
  expect_latest("", "trainer_state.json is missing");
  save_as_trainer("run/checkpoint-9");
  store.make_directories("run/checkpoint-10");
  expect_latest("run/checkpoint-9", "no weights");
  save_as_trainer("run/checkpoint-10");
  text("run/checkpoint-10/trainer_state.json", R"({"log": [{"loss": 1})");
  expect_latest("run/checkpoint-9", "cut short");
  text("run/checkpoint-10/trainer_state.json", R"({"log": [1,], "step": 10})");
  expect_latest("run/checkpoint-9", "not valid JSON");
  save_as_trainer("run/checkpoint-10");
  save("run/checkpoint-10/rng_state_1.pth");
  expect_latest("run/checkpoint-9", "rng_state_0.pth");
  save("run/checkpoint-10/rng_state_0.pth");
  for (const std::string final_model : {"run", "run/final"}) {
    text(final_model + "/config.json", "{}");
    save_at(final_model + "/model.safetensors", INT64_MAX);
  }
  expect_latest("run/checkpoint-10", "");
}

TEST_F(Latest, ComparesAnUnmarkedSaveWithThoseBeforeIt) {
  for (const std::string tag : {"run/step-1", "run/step-2"}) {
    save(tag + "/model.pt");
    save(tag + "/optimizer.pt");
  }
  save("run/step-2/converted.gguf");
  save("run/step-3/model.pt");
  expect_latest("run/step-2", "optimizer.pt");
  auto writer = store.open("run/step-3/optimizer.pt", O_WRONLY);
  writer->write(0, weights);
  expect_latest("run/step-2", "still being written");
  writer.reset();
  writer = store.open("run/step-3/eval.log", O_WRONLY);
  writer->write(0, bytes_of("running"));
  expect_latest("run/step-3", "");
  EXPECT_EQ(latest("run/step-3"), "run/step-3");
}

TEST_F(Latest, FindsLooseFilesAndLooksThroughLinks) {
  save_at("run/epoch=0-step=9.ckpt", 1);
  save_at("run/epoch=1-step=18.ckpt", 2);
  link("last.ckpt", "epoch=1-step=18.ckpt");
  link("best.ckpt", "gone.ckpt");
  link("loop", ".");
  expect_latest("run/epoch=1-step=18.ckpt", "");
  text("run/epoch=1-step=18.ckpt", "");
  expect_latest("run/epoch=0-step=9.ckpt", "is empty");
  store.open("run/epoch=1-step=18.ckpt", O_WRONLY)->truncate(5000);
  expect_latest("run/epoch=0-step=9.ckpt", "never written");
  store.make_directories("top/version_0");
  store.rename("run", "top/version_0/checkpoints");
  EXPECT_EQ(latest("top"), "top/version_0/checkpoints/epoch=0-step=9.ckpt");
}

TEST_F(Latest, ChecksPaddlesSecondFile) {
  copy_fixture("paddle/single/step-3", "run");
  expect_latest("run/model.pdparams", "");
  store.open("run/model.pdopt", O_WRONLY)->truncate(200);
  expect_latest("", "model.pdopt is cut short");
}

TEST_F(Latest, NeverOffersWhatIsNoCheckpoint) {
  for (const char* path :
       {"runs/step-5/embedding.pt", "logs/dump.pt", ".tmpAb12Cd", "optimizer.pt",
        ".ckptfs-draft-1-1/model.safetensors", "model.pt.tmp", "eval-step-3/x.pt",
        "tmp-checkpoint-4/model.safetensors", "model.safetensors.damaged"}) {
    save(join_path("run", path));
  }
  text("run/notes/todo.txt", "tune");
  text("run/step-7/sample.txt", "once upon a time");
  EXPECT_EQ(latest(), "");
  EXPECT_EQ(errno_of([&] { latest("nowhere"); }), ENOENT);
}

TEST_F(Latest, GoesByStepThenByWhenTheWeightsWereWritten) {
  save_at("run/step-10/model.safetensors", 100);
  save_at("run/step-9/model.safetensors", 200);
  save_at("run/base/model.safetensors", 50);
  store->change(store.ino("run/base/model.safetensors"), {.mode = 0600});
  text("run/base/results.json", "{}");
  EXPECT_EQ(latest(), "run/step-10");
  EXPECT_EQ(latest("run", checkpoint::Newest::by_time), "run/step-9");
  save_at("run/tuned/model.safetensors", 150);
  EXPECT_EQ(latest(), "run/tuned");
}

}  // namespace
}  // namespace ckptfs::test

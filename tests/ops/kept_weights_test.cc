// --keep-weights and thin, without a mount.

#include <fcntl.h>
#include <gtest/gtest.h>

#include <random>

#include "base/text.h"
#include "checkpoint/latest.h"
#include "codec/cast.h"
#include "ops/draft.h"
#include "ops/restore.h"
#include "ops/snapshot.h"
#include "ops/thinning/keeper.h"
#include "ops/thinning/thin.h"
#include "support/test_store.h"

namespace ckptfs::test {
namespace {

using Names = std::vector<std::string>;
using TagBytes = std::map<std::string, Bytes>;

Bytes weights_of_save(uint64_t step) {
  return safetensors_bytes({random_weights("fc.weight", DType::f32, {16, 16}, step)});
}

TagBytes trainer_files(uint64_t step) {
  const auto text = [](const std::string& words) { return Bytes(words.begin(), words.end()); };
  return {{"config.json", text(fmt::format(R"({{"step": {}}})", step))},
          {"model.safetensors", weights_of_save(step)},
          {"optimizer.safetensors",
           safetensors_bytes({random_weights("fc.weight.exp_avg", DType::f32, {16, 16}, ~step)})},
          {"trainer_state.json", text("{}")}};
}

Bytes one_file_save(uint64_t step) {
  return safetensors_bytes(
      {random_weights("fc.weight", DType::f32, {16, 16}, step),
       random_weights("optimizer.fc.weight.exp_avg", DType::f32, {16, 16}, ~step)});
}

// A store that keeps weights, on a disk whose clock the test moves.
class KeepingStore : public TestStore {
 public:
  explicit KeepingStore(SimulatedOs& disk, Time trash = 0) : TestStore(disk, trash), disk_(disk) {
    options().keep_weights = true;
    options().keep = 0;
    reopen();
  }

  void save_tag(const std::string& path, uint64_t step) {
    for (const auto& [name, bytes] : trainer_files(step)) write(join_path(path, name), bytes);
    disk_.advance(kSecond);
  }
  void keep() {
    ops::WeightKeeper keeper(tree());
    keeper.catch_up({});
    EXPECT_EQ(keeper.errors(), Names());
  }
  // Leaves only what is kept for good.
  void settle() {
    keep();
    disk_.advance(60 * kSecond);
    keep();
    collect(true);
    EXPECT_TRUE(tree().store().read().history_below("").empty());
  }
  Names names(std::string_view folder) {
    Names found;
    const auto inode = tree().resolve(folder);
    if (!inode) return found;
    for (const DirectoryEntry& entry : tree().list_for_programs(inode->ino))
      found.push_back(entry.name);
    return found;
  }
  void rm_r(const std::string& path) {
    if (!S_ISDIR(tree().attributes(ino(path)).mode)) return remove(path);
    for (const std::string& name : names(path)) rm_r(join_path(path, name));
    tree().remove_directory(ino(parent_path(path)), base_name(path));
  }
  void expect_kept(const std::string& path, uint64_t step) {
    SCOPED_TRACE(path);
    ASSERT_EQ(names(path), (Names{".weights-only", "config.json", "model.safetensors",
                                  "trainer_state.thinned.json"}));
    EXPECT_TRUE(read(path + "/model.safetensors") == weights_of_save(step));
    EXPECT_TRUE(read(path + "/config.json") == trainer_files(step).at("config.json"));
  }
  void expect_loose_weights(const std::string& path, uint64_t step) {
    const auto view = tree().view(ino(path));
    ASSERT_EQ(view->layout()->tensors.size(), 1U) << path;
    const Bytes values = random_weights("", DType::f32, {16, 16}, step).values;
    EXPECT_TRUE(same_bytes(ByteView(read(path)).subspan(view->layout()->tensors[0].offset), values))
        << path;
  }

 private:
  SimulatedOs& disk_;
};

class KeptWeights : public testing::Test {
 protected:
  SimulatedOs disk_;
  KeepingStore store_{disk_};
};

TEST_F(KeptWeights, OutlastAnyOrderOfDeletionPackingAndCollection) {
  std::mt19937 random(17);
  constexpr uint64_t kTags = 40 / kSweepStride;
  for (uint64_t step = 1; step <= kTags; ++step) {
    std::string tag = fmt::format("run/checkpoint-{}", step);
    store_.save_tag(tag, step);
    const auto interrupt = [&] {
      if (random() % 3 == 0) store_->sync();
      if (random() % 3 == 0) store_.keep();
      if (random() % 4 == 0) store_.collect(true);
      if (random() % 8 == 0) store_.reopen();
    };
    const std::array<std::string, 5> asides{tag, tag + ".deleting",
                                            fmt::format("run/.trash-{}", step), "run/old",
                                            fmt::format("run/todelete/checkpoint-{}", step)};
    const std::string& aside = asides.at(step % asides.size());
    store_.make_directories(parent_path(aside));
    store_.rename(std::exchange(tag, aside), aside);
    Names files = store_.names(tag);
    std::ranges::shuffle(files, random);
    // A folder that is named like no tag is known as one only by its removal.
    const bool is_named = aside.find("checkpoint") != aside.npos;
    for (const std::string& name : files) {
      if (is_named) interrupt();
      store_.remove(join_path(tag, name));
    }
    store_.rm_r(tag);
    interrupt();
  }
  store_.settle();
  EXPECT_EQ(store_.names("run/.history").size(), kTags);
  for (uint64_t step = 1; step <= kTags; ++step)
    store_.expect_kept(fmt::format("run/.history/checkpoint-{}", step), step);
}

TEST_F(KeptWeights, AreKeptOfEachSaveOverOneName) {
  for (uint64_t step = 1; step <= 6; ++step) {
    store_.save_tag("run/last", step);
    store_.write("run/last.ckpt", one_file_save(step));
    store_.write("run/model.pt.tmp", one_file_save(step));
    store_.rename("run/model.pt.tmp", "run/model.pt");
    if (step % 3 == 0) store_.keep();
  }
  store_.settle();
  EXPECT_EQ(store_.names("run/.history").size(), 15U);
  for (uint64_t step = 1; step <= 5; ++step) {
    const std::string number = step == 1 ? "" : fmt::format(".{}", step);
    store_.expect_kept("run/.history/last" + number, step);
    store_.expect_loose_weights(fmt::format("run/.history/last{}.safetensors", number), step);
    store_.expect_loose_weights(fmt::format("run/.history/model{}.safetensors", number), step);
  }
}

TEST_F(KeptWeights, AreKeptOfATagThatHoldsNamesLikeOtherTags) {
  const Names saves{"epoch_1/global_step100/state.safetensors", "checkpoint_000002/last.ckpt",
                    "epoch_3/step_100.pt", "best/epoch=4.ckpt"};
  for (size_t step = 0; step < saves.size(); ++step) {
    const std::string tag = join_path("run", split(saves[step], '/')[0]);
    store_.write(join_path("run", saves[step]), one_file_save(step));
    store_.rm_r(tag);
  }
  store_.settle();
  store_.expect_loose_weights("run/.history/epoch_1/global_step100/state.safetensors", 0);
  store_.expect_loose_weights("run/.history/checkpoint_000002/model.safetensors", 1);
  store_.expect_loose_weights("run/.history/epoch_3/model.safetensors", 2);
  store_.expect_loose_weights("run/.history/best/model.safetensors", 3);
}

TEST_F(KeptWeights, AreNeverMadeOfTwoSaves) {
  const auto write_shard = [&](int shard, uint64_t step) {
    store_.write(fmt::format("last/model-0000{}-of-00002.safetensors", shard),
                 weights_of_save(step));
    disk_.advance(5 * kSecond);
    store_.keep();
  };
  for (uint64_t step = 1; step <= 3; ++step) {
    for (const int shard : {1, 2}) write_shard(shard, step);
  }
  store_.settle();
  ASSERT_EQ(store_.names(".history"), (Names{"last", "last.2"}));
  for (const int shard : {1, 2}) {
    EXPECT_TRUE(store_.read(fmt::format(".history/last/model-0000{}-of-00002.safetensors",
                                        shard)) == weights_of_save(1));
    EXPECT_TRUE(store_.read(fmt::format(".history/last.2/model-0000{}-of-00002.safetensors",
                                        shard)) == weights_of_save(2));
  }
}

TEST_F(KeptWeights, AreNotKeptOfWhatIsNoWholeCheckpoint) {
  store_.save_tag("run/checkpoint-1", 1);
  store_.save_tag("run/checkpoint-2", 2);
  store_.write("run/checkpoint-3/config.json", bytes_of("{}"));
  store_.write("run/checkpoint-3/model.safetensors", weights_of_save(3));
  store_.write("run/step-4.safetensors", ByteView(weights_of_save(4)).first(500));
  store_.write("run/samples/a.png", random_bytes(2 * kMiB, 1));
  ops::make_snapshot(store_.tree(), "run/checkpoint-1", "run/step-9", false);
  ops::delete_snapshot(store_.tree(), "run/step-9");
  for (const char* path : {"run/checkpoint-3", "run/step-4.safetensors", "run/samples",
                           "run/checkpoint-1/optimizer.safetensors"}) {
    store_.rm_r(path);
  }
  store_.settle();
  EXPECT_FALSE(store_->resolve("run/.history"));
}

TEST_F(KeptWeights, GoWithTheirRunAndComeBackWithIt) {
  store_.options().trash = 600 * kSecond;
  store_.reopen();
  for (const uint64_t step : {1, 2, 3}) store_.save_tag(fmt::format("0/checkpoint-{}", step), step);
  store_.save_tag("0", 3);  // as Trainer saves its final model
  store_.rm_r("0/checkpoint-1");
  store_.keep();
  EXPECT_EQ(store_.names("0/.history"), Names{"checkpoint-1"});
  store_.rm_r("0");
  store_.keep();
  EXPECT_EQ(store_.names(".history"), Names{"0"});
  ops::restore(store_.tree(), "0", {});
  store_.expect_kept("0/.history/checkpoint-1", 1);

  store_.rm_r("0/.history/checkpoint-1");
  EXPECT_EQ(store_.names("0/.history"), Names());
  store_.rm_r("0");
  store_.make_directories("0");
  store_.settle();
  EXPECT_EQ(store_->status().files, 0U);
}

TEST_F(KeptWeights, AreRememberedByTheStoreUntilTurnedOff) {
  for (const auto option : {std::optional<bool>(), std::optional(false)}) {
    store_.options().keep_weights = option;
    store_.reopen();
    store_.save_tag("checkpoint-1", option ? 2 : 1);
    store_.rm_r("checkpoint-1");
    store_.settle();
  }
  EXPECT_EQ(store_.names(".history"), Names{"checkpoint-1"});
}

TEST_F(KeptWeights, StayWithTheirStateOnAFullDisk) {
  const Bytes save =
      safetensors_bytes({random_weights("w", DType::f32, {1024, 1024}, 1),
                         random_weights("optimizer.w.exp_avg", DType::f32, {64, 64}, 2)});
  store_.write("step-1.ckpt", save);
  store_->sync();
  disk_.capacity = disk_.disk_usage(store_.path()) + 3 * kMiB;
  store_.reopen();
  store_.remove("step-1.ckpt");
  store_.settle();
  EXPECT_TRUE(store_.read(".history/step-1.ckpt") == save);
  disk_.capacity = kGiB;
  ops::thin(store_.tree(), ".history", {});
  store_.settle();
  EXPECT_EQ(store_.names(".history"), Names{"step-1.safetensors"});
}

TEST_F(KeptWeights, BecomeDeltasOfEachOtherAndFreeTheirMasters) {
  NamedTensor master = random_weights("master.w", DType::f32, {256, 256}, 1);
  std::vector<Bytes> saved;
  for (uint64_t step = 1; step <= 4; ++step) {
    nudge(master, 0.05, step);
    NamedTensor narrow{"w", DType::bf16, master.shape, Bytes(master.values.size() / 2)};
    codec::narrow_from_f32(DType::bf16, master.values, narrow.values);
    store_.write(fmt::format("step-{}/model.safetensors", step),
                 saved.emplace_back(safetensors_bytes({narrow})));
    store_.write(fmt::format("step-{}/master_weights.safetensors", step),
                 safetensors_bytes({master}));
    store_->sync();
  }
  for (uint64_t step = 1; step <= 4; ++step) {
    store_.rm_r(fmt::format("step-{}", step));
    store_.keep();
    store_->sync();
  }
  EXPECT_LT(store_.pack_bytes(), saved[0].size());
  EXPECT_GT(store_->status().kept_bytes, store_.pack_bytes() * 3 / 4);
  for (uint64_t step = 1; step <= 4; ++step) {
    EXPECT_TRUE(store_.read(fmt::format(".history/step-{}/model.safetensors", step)) ==
                saved[step - 1]);
  }
}

// Runs `work`, and `check` on the store that a power cut at each of its changes would leave.
void cut_power_during(SimulatedOs& disk, const std::function<void()>& work,
                      const std::function<void(KeepingStore&)>& check) {
  uint64_t changes = 0;
  disk.before_change = [&](const std::string& operation) {
    if (++changes % (2 * kSweepStride) != 0 || testing::Test::HasFailure()) return;
    SCOPED_TRACE(fmt::format("change {}: {}", changes, operation));
    const auto crashed = disk.after(SimulatedOs::Crash::power_lost_midway, changes);
    KeepingStore store(*crashed);
    ops::Scratch::discard_all(store.tree());
    check(store);
  };
  work();
  disk.before_change = nullptr;
  EXPECT_GT(changes, 40U);
}

TEST_F(KeptWeights, SurviveAPowerCutAtAnyPoint) {
  store_.write("step-1/state.safetensors", one_file_save(1));
  store_.write("step-2.ckpt", one_file_save(2));
  store_->sync();
  store_.rm_r("step-1");
  store_.remove("step-2.ckpt");
  store_->sync_names();
  cut_power_during(
      disk_, [&] { store_.settle(); },
      [](KeepingStore& store) {
        store.settle();
        EXPECT_EQ(store.names(".history"), (Names{"step-1", "step-2.safetensors"}));
        store.expect_loose_weights(".history/step-1/model.safetensors", 1);
        store.expect_loose_weights(".history/step-2.safetensors", 2);
        EXPECT_EQ(store->status().files, 3U);
      });
}

using Thinning = KeptWeights;

TEST_F(Thinning, ChangesATagWholeOrNotAtAll) {
  store_.write("step-1/state.safetensors", one_file_save(1));
  store_.write("step-1/optimizer.safetensors", trainer_files(1).at("optimizer.safetensors"));
  store_->sync();
  cut_power_during(
      disk_, [&] { ops::thin(store_.tree(), "", {}); },
      [](KeepingStore& store) {
        if (store.names("step-1") == Names{".weights-only", "model.safetensors"}) {
          return store.expect_loose_weights("step-1/model.safetensors", 1);
        }
        EXPECT_EQ(store.names("step-1"), (Names{"optimizer.safetensors", "state.safetensors"}));
        EXPECT_TRUE(store.read("step-1/state.safetensors") == one_file_save(1));
      });
}

TEST_F(Thinning, SparesWhatTheUserStillNeeds) {
  const auto tag = [](int step) { return fmt::format("run/checkpoint-{}", step); };
  for (int step = 1; step <= 9; ++step) store_.save_tag(tag(step), step);
  store_.save_tag("other/checkpoint-1", 1);
  store_.write(tag(9) + "/trainer_state.json", bytes_of("{"));
  ops::make_snapshot(store_.tree(), tag(1), "run/frozen", false);
  ops::make_snapshot(store_.tree(), tag(1), tag(0), true);
  const auto link = [&](std::string_view name, std::string target) {
    store_->make(kRootIno, name, {.mode = S_IFLNK | 0777, .target = std::move(target)});
  };
  link("best", tag(2) + "/");
  link("best.safetensors", "/mnt/ckpt/" + tag(3) + "/model.safetensors");
  const Time saved = store_->attributes(store_.ino(tag(1))).mtime;

  Names thinned;
  for (const ops::ThinnedTag& one :
       ops::thin(store_.tree(), "", {.keep_state = 2, .keep_every = 5}).tags) {
    EXPECT_EQ(one.failure, "");
    if (one.why_whole.empty()) thinned.push_back(one.path);
  }
  EXPECT_EQ(thinned, (Names{tag(1), tag(4), tag(6)}));
  store_.settle();
  for (const int step : {1, 4, 6}) store_.expect_kept(tag(step), step);
  EXPECT_EQ(store_->attributes(store_.ino(tag(1))).mtime, saved);
  EXPECT_FALSE(store_->resolve("run/.history"));
  EXPECT_EQ(errno_of([&] { ops::restore(store_.tree(), tag(4), {}); }), ENOENT);
}

TEST_F(Thinning, HidesATagFromLatestUntilItIsSavedAgain) {
  const auto latest = [&] {
    return checkpoint::choose_latest(store_.tree(), "", checkpoint::Newest::by_step).path;
  };
  store_.save_tag("step-1", 1);
  store_.write("step-2.safetensors", one_file_save(2));
  ops::thin(store_.tree(), "", {});
  EXPECT_EQ(latest(), std::nullopt);
  store_.save_tag("step-1", 3);
  EXPECT_EQ(latest(), "step-1");
  store_.write("step-2.safetensors", one_file_save(4));
  EXPECT_EQ(latest(), "step-2.safetensors");
}

}  // namespace
}  // namespace ckptfs::test

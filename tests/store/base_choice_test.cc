#include <gtest/gtest.h>

#include "store/store.h"
#include "support/test_store.h"

namespace ckptfs::test {
namespace {

using Model = std::vector<NamedTensor>;

Model layered_model(uint64_t seed) {
  Model model;
  for (uint64_t layer = 0; layer < 4; ++layer) {
    model.push_back(random_weights(fmt::format("h.{}.weight", layer), DType::f32, {100, 100},
                                   seed * 10 + layer));
  }
  return model;
}

// A step changes 1% of the values. Its delta is below this, and that of two steps is above.
class BaseChoice : public testing::Test {
 protected:
  BaseChoice() {
    TestStore reference;
    Model model = layered_model(99);
    reference.save("a/m", model);
    one_step = reference.save("b/m", step(model)) * 3 / 2;
  }

  Model& step(Model& model) {
    nudge(model, 0.01, ++steps);
    return model;
  }

  // Packs all the saves at once, which is quicker.
  std::vector<Model> train(Model model, int saves, double fraction) {
    std::vector<Model> history;
    for (int i = 0; i < saves; ++i) {
      nudge(model, fraction, ++steps);
      store.write(fmt::format("step-{}/m", i), safetensors_bytes(model));
      history.push_back(model);
    }
    store->sync();
    return history;
  }

  ContentId content_of(std::string_view path) { return store->attributes(store.ino(path)).content; }

  ContentId predecessor_of(std::string_view path) {
    return store.core().index.read()->number("SELECT predecessor FROM contents WHERE id = ?",
                                             {content_of(path)});
  }

  TestStore store;
  uint64_t one_step = 0;
  uint64_t steps = 0;
};

TEST_F(BaseChoice, FileNamesChange) {
  Model model = layered_model(1);
  store.save("epoch=1-step=300.ckpt", model);
  EXPECT_LT(store.save("epoch=2-step=600.ckpt", step(model)), one_step);
}

TEST_F(BaseChoice, AFileIsOverwrittenInPlace) {
  Model model = layered_model(1);
  store.save("last.ckpt", model);
  for (int i = 0; i < 3; ++i) EXPECT_LT(store.save("last.ckpt", step(model)), one_step);
}

TEST_F(BaseChoice, TensorsMoveBetweenShardsAndBack) {
  Model model = layered_model(1);
  const auto save = [&](const std::string& tag, ptrdiff_t cut) {
    step(model);
    return store.save(tag + "/model-1", {model.begin(), model.begin() + cut}) +
           store.save(tag + "/model-2", {model.begin() + cut, model.end()});
  };
  save("a", 2);
  EXPECT_LT(save("b", 1), one_step + 500);
  EXPECT_LT(save("c", 2), one_step + 500);
}

TEST_F(BaseChoice, NamesGainOrLoseAPrefix) {
  Model model = layered_model(1);
  store.save("base/m", model);
  for (NamedTensor& tensor : model) tensor.name = "module._orig_mod." + tensor.name;
  EXPECT_LT(store.save("wrapped/m", step(model)), one_step + 300);
  for (NamedTensor& tensor : model) tensor.name.replace(0, 17, "bert.");
  EXPECT_LT(store.save("renamed/m", step(model)), one_step + 300);
}

TEST_F(BaseChoice, TwoRunsFromOneModelSaveInTurns) {
  std::array runs{layered_model(1), layered_model(1)};
  store.save("pretrained/m", runs[0]);
  for (int i = 0; i < 6; ++i) {
    EXPECT_LT(store.save(fmt::format("run{}/step-{}/m", i % 2, i), step(runs[i % 2])), one_step);
  }
}

TEST_F(BaseChoice, ManyRanksWriteTensorsOfOneName) {
  constexpr int kRanks = 130;
  std::vector<Model> ranks;
  ranks.reserve(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) {
    ranks.push_back({random_weights("flat", DType::f32, {2000}, rank)});
  }
  for (const char* tag : {"a", "b"}) {
    for (int rank = 0; rank < kRanks; ++rank) {
      store.write(fmt::format("{}/rank{}", tag, rank), safetensors_bytes(step(ranks[rank])));
    }
  }
  store->sync();
  for (int rank = 0; rank < kRanks; ++rank) {
    EXPECT_EQ(predecessor_of(fmt::format("b/rank{}", rank)),
              content_of(fmt::format("a/rank{}", rank)));
  }
}

TEST_F(BaseChoice, ARunResumesFromAnOlderTag) {
  for (const double fraction : {0.01, 1.0}) {
    std::vector<Model> history = train(layered_model(fraction == 1 ? 2 : 3), 130, fraction);
    store.reopen();
    for (const int from : {120, 13}) {
      nudge(history[from], fraction, ++steps);
      store.save("resumed/m", history[from]);
      EXPECT_EQ(predecessor_of("resumed/m"), content_of(fmt::format("step-{}/m", from)))
          << fraction;
    }
  }
}

TEST_F(BaseChoice, RowsAreAppendedToAnEmbedding) {
  Model model{random_weights("table", DType::f32, {5000, 64}, 1)};
  store.save("a/m", model);
  const NamedTensor rows = random_weights("", DType::f32, {20, 64}, 2);
  model[0].values.insert(model[0].values.end(), rows.values.begin(), rows.values.end());
  model[0].shape[0] += 20;
  EXPECT_LT(store.save("b/m", model), 2 * rows.values.size());
  EXPECT_TRUE(store.read("b/m") == safetensors_bytes(model));
}

TEST_F(BaseChoice, AnUnknownFormatFollowsItsPredecessor) {
  NamedTensor raw = random_weights("", DType::f32, {300'000}, 1);
  store.write("a/weights-1.raw", raw.values);
  store->sync();
  const uint64_t first = store.pack_bytes();
  nudge(raw, 0.01, 1);
  store.write("b/weights-2.raw", raw.values);
  store->sync();
  EXPECT_LT(store.pack_bytes() - first, first / 20);
  EXPECT_TRUE(store.read("b/weights-2.raw") == raw.values);
}

TEST_F(BaseChoice, APreferredBaseOverrides) {
  std::vector<Model> history = train(layered_model(1), 3, 0.01);
  const auto preference =
      store->store().prefer_base(store.make_directories("new"), store.ino("step-0"));
  store.save("new/m", step(history[2]));
  EXPECT_EQ(predecessor_of("new/m"), content_of("step-0/m"));
}

}  // namespace
}  // namespace ckptfs::test

#include "checkpoint/overwrite.h"

#include <gtest/gtest.h>

#include <vector>

namespace ckptfs::checkpoint {
namespace {

// The times are in seconds.
Overwrite judge_in_seconds(std::vector<OverwrittenFile> files) {
  for (OverwrittenFile& file : files) {
    if (file.before) *file.before *= kSecond;
    if (file.now) *file.now *= kSecond;
  }
  return judge_overwrite(files);
}

TEST(Overwrites, WeightsAndOptimizerMustBothBeNew) {
  using enum Overwrite;
  EXPECT_EQ(judge_in_seconds({{"model.pt", 0, 600}, {"optimizer.pt", 90, 690}}), whole);
  EXPECT_EQ(judge_in_seconds({{"model.pt", 0, 600}, {"optimizer.pt", 90, 90}}), unfinished);
  EXPECT_EQ(judge_in_seconds({{"model.pt", 0, 0}, {"optimizer.pt", 90, 600}}), unfinished);
  EXPECT_EQ(judge_in_seconds({{"model.pt", 0, 100}, {"optimizer.pt", 55, 55}}), unfinished);
}

TEST(Overwrites, OtherFilesAreWaitedForIfTheEarlierSaveWroteThem) {
  using enum Overwrite;
  EXPECT_EQ(judge_in_seconds({{"g.pt", 0, 600}, {"d.pt", 20, 20}}), doubtful);
  EXPECT_EQ(judge_in_seconds({{"g.pt", 0, 0}, {"d.pt", 20, 25}}), doubtful);
  EXPECT_EQ(judge_in_seconds(
                {{"rng_state_0.pth", 0, 600}, {"rng_state_1.pth", 1, 1}, {"model.pt", 2, 602}}),
            doubtful);
  EXPECT_EQ(judge_in_seconds({{"unet.pt", 600, 1200}, {"vae.pt", 0, 0}}), whole);
  EXPECT_EQ(judge_in_seconds({{"last.pt", 0, 600}, {"best.pt", 1, 1}}), whole);
  EXPECT_EQ(judge_in_seconds({{"model.pt", 0, 600}, {"model_final.pt", 1, 1}}), whole);
  EXPECT_EQ(judge_in_seconds({{"model.pt", 0, 600}, {"scaler.pkl", 1, 1}}), doubtful);
  EXPECT_EQ(judge_in_seconds({{"model.pt", 600, 1200}, {"training_args.bin", 0, 0}}), whole);
}

TEST(Overwrites, FilesThatWereDeletedFirstAreWaitedFor) {
  using enum Overwrite;
  constexpr auto kNone = std::nullopt;
  EXPECT_EQ(judge_in_seconds({{"model.pt", 0, 600}, {"optimizer.pt", 9, kNone}}), reduced);
  EXPECT_EQ(judge_in_seconds({{"model.pt", 9, kNone}, {"optimizer.pt", 0, 600}}), reduced);
  EXPECT_EQ(judge_in_seconds({{"b.pt", kNone, 600}, {"a.pt", 0, kNone}, {"optim.pt", 9, kNone}}),
            reduced);
  EXPECT_EQ(judge_in_seconds({{"b.pt", kNone, 600}, {"a.pt", 0, kNone}}), whole);
  EXPECT_EQ(judge_in_seconds({{"model.pt", 0, 0}, {"optimizer.pt", 9, kNone}}), whole);
  EXPECT_EQ(judge_in_seconds({{"model.pt", 600, 1200}, {"optimizer.pt", 9, kNone}}), whole);
  EXPECT_EQ(judge_in_seconds({{"g.pt", 0, 600}, {"d.pt", 9, kNone}}), doubtful);
  EXPECT_EQ(judge_in_seconds({{"last.pt", 0, 600}, {"best.pt", 9, kNone}}), whole);
}

TEST(Overwrites, NewFilesOfTwoSavesAreNoWholeOne) {
  using enum Overwrite;
  EXPECT_EQ(judge_in_seconds({{"g.pt", 0, 1200}, {"d.pt", 5, 605}}), doubtful);
  EXPECT_EQ(judge_in_seconds({{"model.pt", 0, 60000}, {"optimizer.pt", 5, 59405}}), doubtful);
  EXPECT_EQ(judge_in_seconds({{"model.pt", 0, 120}, {"optimizer.pt", 1, 61}}), doubtful);
  // The disk was slower this time, or one file is not saved as often.
  EXPECT_EQ(judge_in_seconds({{"model.pt", 0, 600}, {"optimizer.pt", 10, 700}}), whole);
  EXPECT_EQ(judge_in_seconds({{"model.pt", 3000, 3600}, {"ema.pt", 0, 3601}}), whole);
}

TEST(Overwrites, TheRestOfASaveThatWasSeenEarlyMakesItWhole) {
  EXPECT_EQ(judge_in_seconds({{"model.pt", 1800, 1800}, {"optimizer.pt", 90, 1890}}),
            Overwrite::whole);
}

}  // namespace
}  // namespace ckptfs::checkpoint

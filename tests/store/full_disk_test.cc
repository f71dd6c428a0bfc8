#include <gtest/gtest.h>

#include "store/health.h"
#include "store/tables/block_table.h"
#include "support/test_store.h"

namespace ckptfs::test {
namespace {

class FullDisk : public testing::Test {
 protected:
  // Saves noise until the disk is full, and returns how many saves were whole.
  int fill(TestStore& store) {
    for (int step = 0;; ++step) {
      const int error = errno_of([&] { store.write(tag(step), noise(step)); });
      if (error == 0) continue;
      EXPECT_EQ(error, ENOSPC);
      return step;
    }
  }

  static std::string tag(int step) { return fmt::format("step-{}", step); }
  static Bytes noise(int step) { return random_bytes(kMiB + 1000, step); }

  void SetUp() override { disk.capacity = 12 * kMiB; }
  SimulatedOs disk;
};

TEST_F(FullDisk, WritersAreSlowedThenRefusedAndDeletingStillWorks) {
  TestStore store(disk, 600 * kSecond);
  const int saves = fill(store);
  EXPECT_GE(saves, 7);
  EXPECT_TRUE(store->status().throttling);
  for (int step = 0; step < saves; ++step) EXPECT_TRUE(store.read(tag(step)) == noise(step));
  // The trash is given up to make room.
  for (int step = 0; step < 3; ++step) store.remove(tag(step));
  store.write("new", noise(100));
  EXPECT_TRUE(store.read("new") == noise(100));
  EXPECT_TRUE(store->store().verify(false, {}).is_sound());
}

TEST_F(FullDisk, DeletingWorksWhenAnotherProgramTookTheLastByte) {
  TestStore store(disk);
  for (int step = 0; step < 3; ++step) store.write(tag(step), noise(step));
  store->sync();
  store.close();
  disk.capacity = disk.disk_usage("");
  store.reopen();
  EXPECT_EQ(errno_of([&] { store.write("new", noise(9)); }), ENOSPC);
  for (int step = 0; step < 3; ++step) store.remove(tag(step));
  store.collect(true);
  EXPECT_EQ(store.pack_bytes(), 0);
}

TEST_F(FullDisk, AJobThatKeepsTryingToSaveLeavesTheRoomForDeleting) {
  TestStore store(disk);
  store.write("run/old", noise(0));
  store.write("run/last.ckpt", noise(1));
  store->sync();
  disk.capacity = 0;
  for (int attempt = 0; attempt < 200; ++attempt) {
    ASSERT_EQ(errno_of([&] { store.make_directories(tag(attempt)); }), ENOSPC);
    ASSERT_EQ(errno_of([&] { store.write("run/last.ckpt", bytes_of("x")); }), ENOSPC);
    store.core().index.sync();
  }
  store.remove("run");
  store.collect(true);
  EXPECT_EQ(store.pack_bytes(), 0);
}

TEST_F(FullDisk, AFileOfManyTensorsCanBeCollected) {
  constexpr int kTensors = 4000;
  std::vector<NamedTensor> tensors;
  tensors.reserve(kTensors);
  for (int number = 0; number < kTensors; ++number) {
    tensors.push_back(random_weights(std::to_string(number), DType::bf16, {4096}, number));
  }
  disk.capacity = kGiB;
  TestStore store(disk);
  store.save("experts.safetensors", tensors);
  ASSERT_EQ(block_table::count(*store.core().index.read(), kTensors), kTensors);
  disk.capacity = 0;
  store.remove("experts.safetensors");
  store.collect(true);
  EXPECT_EQ(store.pack_bytes(), 0);
}

TEST_F(FullDisk, TheOnlyCompleteVersionIsNotGivenUp) {
  TestStore store(disk);
  store.write("last.ckpt", noise(1));
  store->sync();
  EXPECT_EQ(errno_of([&] { store.write("last.ckpt", random_bytes(12 * kMiB, 2)); }), ENOSPC);
  errno_of([&] { store.collect(true); });
  EXPECT_TRUE(store.history("last.ckpt") == std::vector<Bytes>(1, noise(1)));
}

// Tags of many names, on a disk that another program is about to fill.
class SharedDisk : public testing::Test {
 protected:
  static constexpr int kTags = 6;
  static constexpr int kSmallFiles = 100;

  void SetUp() override { save_tags(store); }

  static void save_tags(TestStore& into) {
    for (int step = 0; step < kTags; ++step) {
      for (int rank = 0; rank < kSmallFiles; ++rank) {
        into.write(fmt::format("step-{}/rank-{}.json", step, rank), bytes_of("{}"));
      }
      into.write(fmt::format("step-{}/model", step), random_bytes(100 * kKiB, step));
      into->sync();
    }
  }

  static void delete_tags(TestStore& from, int first, int end) {
    for (int step = first; step < end; ++step) {
      from.remove(fmt::format("step-{}", step));
      from.core().index.sync();
    }
  }

  static void expect_that_all_can_go(TestStore& from, int first = 0) {
    delete_tags(from, first, kTags);
    from.collect(true);
    EXPECT_EQ(from.pack_bytes(), 0);
    from.reopen();
    EXPECT_TRUE(from->store().verify(false, {}).is_sound());
  }

  SimulatedOs disk;
  TestStore store{disk, 600 * kSecond};
};

TEST_F(SharedDisk, DeletingWorksThoughNoByteEverComesFree) {
  disk.capacity = 0;
  delete_tags(store, 0, 2);
  store.reopen();
  expect_that_all_can_go(store, 2);
}

TEST_F(SharedDisk, AndAfterACrash) {
  disk.capacity = 0;
  delete_tags(store, 0, 2);
  const auto restarted = disk.after(SimulatedOs::Crash::process_killed, 0);
  TestStore again(*restarted, 600 * kSecond);
  expect_that_all_can_go(again, 2);
}

TEST_F(SharedDisk, AndAfterTheJournalWasWrittenAnewWhileSomeCameFree) {
  const std::string journal = store.core().folder.journal();
  int rewritten = 0;
  disk.before_change = [&](const std::string& change) {
    rewritten += change.starts_with("rename " + journal) ? 1 : 0;
  };
  // At first there is room for the new journal's rows alone, and then for its spare room too.
  for (const uint64_t free : {64 * kKiB, kMiB}) {
    disk.flip_bit(journal, 0);
    disk.capacity = disk.disk_usage("") + free;
    EXPECT_FALSE(store.core().index.check_journal(true));
    EXPECT_TRUE(store.core().index.check_journal(false));
    EXPECT_EQ(rewritten, free == kMiB ? 1 : 0);
  }
  disk.before_change = nullptr;
  disk.capacity = 0;
  expect_that_all_can_go(store);
}

TEST_F(SharedDisk, AndWhenItFillsJustAsTheIndexShrinks) {
  delete_tags(store, 0, 3);
  const std::string index = store.core().folder.index();
  disk.before_change = [&](const std::string& change) {
    if (change == "write " + index) disk.capacity = 0;
  };
  store.collect(true);
  disk.before_change = nullptr;
  ASSERT_EQ(disk.capacity, 0);
  EXPECT_EQ(store.core().index.check_database(), std::nullopt);
  expect_that_all_can_go(store, 3);
}

TEST_F(SharedDisk, AndWhenItFillsJustAfter) {
  delete_tags(store, 0, 1);
  store.core().index.trim();
  disk.capacity = 0;
  expect_that_all_can_go(store, 1);
}

TEST_F(SharedDisk, RoomThatCouldNotBeHadIsTakenOnceItComesFree) {
  for (int rank = 0; rank < 1000; ++rank) store.write(fmt::format("step-0/more-{}", rank), {});
  store.core().index.trim();
  disk.capacity = 0;
  store.upkeep().free_space().keep_room_for_index();
  const std::string index = store.core().folder.index();
  const uint64_t before = disk.disk_usage(index);
  disk.capacity = disk.disk_usage("") + 6 * kMiB;
  store.upkeep().free_space().keep_room_for_index();
  EXPECT_GT(disk.disk_usage(index), before);
}

// The log is then not cut off once the database has its pages.
TEST_F(SharedDisk, DamageToAnEmptiedLogLosesNothing) {
  disk.capacity = disk.disk_usage("") + 7 * kMiB;
  for (int rank = 0; rank < 12; ++rank) store.write(fmt::format("new/{}", rank), bytes_of("new"));
  store->sync();
  const std::string log = StoreFolder::log_of(store.core().folder.index());
  const uint64_t size = disk.bytes_of_file(log).size();
  ASSERT_GT(size, 0);
  for (uint64_t at = 0; at < size; at += size / 16) {
    const auto restarted = disk.after(SimulatedOs::Crash::process_killed, 0);
    restarted->flip_bit(log, at);
    TestStore again(*restarted);
    EXPECT_EQ(again->list(again.ino("new")).size(), 12) << at;
  }
}

TEST_F(SharedDisk, TheRoomIsGivenBackWithTheNames) {
  const uint64_t before = disk.disk_usage("");
  expect_that_all_can_go(store);
  SimulatedOs other_disk;
  TestStore fresh(other_disk);
  fresh.collect(true);
  EXPECT_GT(before, other_disk.disk_usage("") + kTags * kSmallFiles * kKiB);
  EXPECT_LT(disk.disk_usage(""), other_disk.disk_usage("") + 128 * kKiB);
}

TEST_F(SharedDisk, TheBallastServesWhereSpaceCannotBeSetAside) {
  SimulatedOs nfs;
  nfs.can_reserve = false;
  TestStore there(nfs, 600 * kSecond);
  save_tags(there);
  nfs.capacity = nfs.disk_usage("");
  EXPECT_GT(nfs.disk_usage(there.core().folder.ballast()), kTags * kSmallFiles * kKiB);
  expect_that_all_can_go(there);
}

}  // namespace
}  // namespace ckptfs::test

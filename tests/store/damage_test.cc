// Damage that no parity mends.

#include <fcntl.h>
#include <gtest/gtest.h>

#include "store/health.h"
#include "store/health/suspects.h"
#include "support/test_store.h"

namespace ckptfs::test {
namespace {

class Damage : public testing::Test {
 protected:
  Damage() {
    for (int step = 0; step < 3; ++step) save(step);
    for (const std::string& name : disk.list(file("parity"))) disk.remove(file("parity/" + name));
  }

  void save(int step) {
    nudge(model[0], 0.02, step);
    saved.push_back(safetensors_bytes(model));
    store.write(path_of(step), saved.back());
    store->sync();
  }

  static std::string path_of(int step) { return fmt::format("step-{}/model", step); }
  std::string file(std::string_view name) const { return fmt::format("{}/{}", store.path(), name); }
  uint64_t size_of(const std::string& path) { return disk.open(path, Os::Open::read)->size(); }

  void damage_tensor(int step, size_t stream) {
    const ContentId content = store->attributes(store.ino(path_of(step))).content;
    const BlockId id = store.core().contents.open(content)->manifest()->stream(stream)[0];
    const BlockRecord record = block_table::get(*store.core().index.read(), id);
    disk.flip_bit(store.core().folder.pack(record.pack), record.offset + record.stored / 2);
  }

  HealthReport verify(bool repair = false) { return store->store().verify(repair, {}); }

  void expect_all_whole() {
    for (int step = 0; step < std::ssize(saved); ++step) {
      EXPECT_TRUE(store.read(path_of(step)) == saved[step]) << step;
    }
    EXPECT_TRUE(verify().is_sound());
  }

  void expect_refused_then_repaired() {
    EXPECT_EQ(errno_of([&] { store.reopen(); }), EBADMSG);
    EXPECT_FALSE(repair_unopened_store(store.path(), disk).empty());
    store.reopen();
    expect_all_whole();
  }

  SimulatedOs disk;
  TestStore store{disk};
  std::vector<NamedTensor> model{random_weights("trained", DType::bf16, {600}, 1),
                                 random_weights("frozen", DType::bf16, {300}, 2)};
  std::vector<Bytes> saved;
};

TEST_F(Damage, IsRememberedUntilItIsMended) {
  const auto is_known = [&](int step) {
    const ContentId id = store->attributes(store.ino(path_of(step))).content;
    return store.core().contents.open(id)->has_known_damage();
  };
  damage_tensor(1, 0);
  store.reopen();
  EXPECT_FALSE(is_known(1));
  EXPECT_THROW(store.read(path_of(1)), Error);
  EXPECT_TRUE(is_known(1));
  store.reopen();
  EXPECT_TRUE(is_known(1));
  EXPECT_FALSE(is_known(2));
  verify();
  store.reopen();
  EXPECT_TRUE(is_known(2));
  EXPECT_FALSE(is_known(0));
  damage_tensor(1, 0);  // flips the bit back
  EXPECT_FALSE(is_known(1));
}

TEST_F(Damage, NoFlippedByteOfAPackGoesUnnoticedOrIsServed) {
  for (const std::string& name : disk.list(file("packs"))) {
    const std::string pack = file("packs/" + name);
    for (uint64_t offset = 0; offset < size_of(pack) && !HasFailure(); ++offset) {
      disk.flip_bit(pack, offset);
      EXPECT_FALSE(verify().is_sound()) << pack << " at " << offset;
      if (offset % 16 == 0) {
        store.reopen();
        const int error = errno_of([&] { EXPECT_TRUE(store.read(path_of(2)) == saved[2]); });
        EXPECT_TRUE(error == 0 || error == EBADMSG);
      }
      disk.flip_bit(pack, offset);
    }
  }
}

TEST_F(Damage, VerifyNamesEveryFileAndTensorAffected) {
  damage_tensor(1, 0);
  const HealthReport report = verify();
  ASSERT_EQ(report.damaged.size(), 2);
  for (const int step : {1, 2}) {
    EXPECT_EQ(report.damaged[step - 1].path, path_of(step));
    EXPECT_EQ(report.damaged[step - 1].tensors, std::vector<std::string>{"trained"});
    EXPECT_EQ(errno_of([&] { store.read(path_of(step)); }), EBADMSG);
  }
  EXPECT_TRUE(store.read(path_of(0)) == saved[0]);
  EXPECT_EQ(store->status().errors.size(), 1);
}

TEST_F(Damage, ANewSaveTakesNoDamagedBaseEvenIfItIsCached) {
  store.read(path_of(2));
  damage_tensor(0, 0);
  save(3);
  for (int step = 0; step < 3; ++step) store.remove(path_of(step));
  store.collect(true);
  store.reopen();
  EXPECT_TRUE(store.read(path_of(3)) == saved[3]);
  EXPECT_TRUE(verify().is_sound());
}

TEST_F(Damage, ANewCopyOfADamagedBlockMendsTheOldFiles) {
  damage_tensor(0, 1);
  EXPECT_EQ(verify().damaged.size(), 3);
  save(3);
  store.collect();
  expect_all_whole();
}

TEST_F(Damage, AMissingPackOrStagingFileIsReported) {
  store.write("staged", bytes_of("text"));
  store.close();
  disk.remove(file("staging/" + disk.list(file("staging")).at(0)));
  disk.remove(file("packs/" + disk.list(file("packs")).back()));
  store.reopen();
  const HealthReport report = verify();
  ASSERT_EQ(report.damaged.size(), 2);
  EXPECT_EQ(report.damaged[0].path, "staged");
  EXPECT_EQ(report.damaged[1].path, path_of(2));
  EXPECT_EQ(errno_of([&] { store.read("staged"); }), EBADMSG);
}

TEST_F(Damage, EveryPageOfTheIndexIsCheckedAndCanBeRebuilt) {
  store.close();
  for (uint64_t offset = 2000; offset < size_of(file("index.sqlite")); offset += 4096) {
    const auto copy = disk.after(SimulatedOs::Crash::process_killed, 0);
    copy->open(file("index.sqlite"), Os::Open::write)->write(offset, bytes_of("\x5a\xa5"));
    EXPECT_FALSE(repair_unopened_store(store.path(), *copy).empty()) << offset;
    TestStore repaired(*copy);
    EXPECT_TRUE(repaired.read(path_of(2)) == saved[2]);
  }
}

TEST_F(Damage, ALostIndexIsRebuiltWithNamesTimesAndNumbers) {
  store.rename("step-0", "first");
  store.rename("first", "step-0");
  store->set_xattr(store.ino("step-1"), "user.note", "best", 0);
  const Inode before = store->attributes(store.ino("step-1"));
  store.close();
  disk.remove(file("index.sqlite"));
  expect_refused_then_repaired();
  EXPECT_EQ(store.ino("step-1"), before.ino);
  EXPECT_EQ(store->attributes(before.ino).mtime, before.mtime);
  EXPECT_EQ(store->xattr(before.ino, "user.note"), "best");
  save(3);
  store.collect(true);
  expect_all_whole();
}

TEST_F(Damage, AnOlderIndexIsNotAllowedToDeleteNewerPacks) {
  store.close();
  Bytes older(size_of(file("index.sqlite")));
  disk.open(file("index.sqlite"), Os::Open::read)->read(0, older);
  store.reopen();
  save(3);
  store.close();
  disk.open(file("index.sqlite"), Os::Open::replace)->write(0, older);
  expect_refused_then_repaired();
}

TEST_F(Damage, TheFormatFileIsRestored) {
  store.close();
  disk.flip_bit(file("format"), 25);
  expect_refused_then_repaired();
  store.close();
  disk.remove(file("format"));
  expect_refused_then_repaired();
}

TEST_F(Damage, RepairRewritesTheJournalAndAPacksTable) {
  disk.flip_bit(file("journal"), 40);
  const std::string pack = file("packs/" + disk.list(file("packs")).at(0));
  disk.flip_bit(pack, size_of(pack) - 20);
  EXPECT_EQ(verify().problems.size(), 2);
  EXPECT_EQ(verify(true).repairs.size(), 2);
  expect_all_whole();
}

TEST_F(Damage, WithoutIndexAndJournalRepairRefusesAndKeepsThePacks) {
  store.close();
  const uint64_t before = store.pack_bytes();
  disk.remove(file("index.sqlite"));
  disk.remove(file("journal"));
  EXPECT_EQ(errno_of([&] { repair_unopened_store(store.path(), disk); }), EBADMSG);
  EXPECT_EQ(store.pack_bytes(), before);
}

}  // namespace
}  // namespace ckptfs::test

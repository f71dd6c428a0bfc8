// Background work must rest when it has nothing to gain, and one file's trouble must stay its own.

#include <fcntl.h>
#include <gtest/gtest.h>

#include "base/error.h"
#include "store/store.h"
#include "support/test_store.h"

namespace ckptfs::test {
namespace {

class UpkeepTest : public testing::Test {
 protected:
  void TearDown() override { disk.before_change = nullptr; }

  // How many changes to the disk `work` makes in paths that contain `part`.
  int changes_in(std::string_view part, const std::function<void()>& work) {
    std::atomic<int> count = 0;
    disk.before_change = [&](const std::string& operation) {
      if (operation.find(part) != std::string::npos) ++count;
    };
    work();
    disk.before_change = nullptr;
    return count;
  }

  void break_disk(const std::string& verb, const std::string& part) {
    disk.before_change = [=](const std::string& operation) {
      if (operation.starts_with(verb) && operation.find(part) != std::string::npos) {
        fail(EIO, "cannot {}", operation);
      }
    };
  }

  SimulatedOs disk;
  TestStore store{disk, 600 * kSecond};
};

TEST_F(UpkeepTest, AnIdleOpenFileCausesNoWrites) {
  const auto log = store.open("log", O_WRONLY);
  log->write(0, bytes_of("line"));
  log->sync();
  const auto tick = [&] {
    store.upkeep().packer().pack(store.core().contents.staged(), [](uint64_t) {});
    store.core().contents.make_durable();
    store->sync_names();
  };
  EXPECT_EQ(changes_in("/", tick), 0);
}

TEST_F(UpkeepTest, AFileWithNoRoomToBePackedIsNotTriedOverAndOver) {
  disk.capacity = 32 * kMiB;
  store.write("large", random_bytes(20 * kMiB, 1));
  const auto hold_up_a_writer = [&] {
    store.upkeep().wake();
    store.upkeep().admit(1);
  };
  EXPECT_GT(changes_in("/packs", hold_up_a_writer), 0);
  EXPECT_EQ(changes_in("/packs", hold_up_a_writer), 0);
  disk.advance(600 * kSecond);
  EXPECT_EQ(changes_in("/packs", hold_up_a_writer), 0);
  EXPECT_EQ(store.pack_bytes(), 0);

  disk.capacity = 64 * kMiB;
  store.upkeep().packer().pack(store.core().contents.staged(), [](uint64_t) {});
  EXPECT_EQ(store->status().pending_files, 0);
}

TEST_F(UpkeepTest, TrashMakesRoomWhenAnotherProgramFillsTheDiskDuringAWrite) {
  disk.capacity = 64 * kMiB;
  store.write("old", random_bytes(12 * kMiB, 1));
  store->sync();
  store.remove("old");
  const auto file = store.open("new", O_WRONLY);
  file->write(0, bytes_of("x"));
  disk.capacity = disk.disk_usage("/disk") + kMiB / 2;
  const Bytes bytes = random_bytes(kMiB, 2);
  file->write(0, bytes);
  EXPECT_TRUE(store.read("new") == bytes);
}

TEST_F(UpkeepTest, CancellingDoesNotCostTheTrash) {
  disk.capacity = 32 * kMiB;
  for (const char* name : {"a", "b", "c", "d"}) store.write(name, random_bytes(kMiB, name[0]));
  store->sync();
  for (const char* name : {"a", "b", "c"}) store.remove(name);
  store.write("large", random_bytes(14 * kMiB, 1));
  // The caller goes away just as packing runs out of room.
  const auto progress = [&](uint64_t, uint64_t) {
    if (!store.upkeep().packer().failures(store.core().contents.staged()).empty())
      fail(ECANCELED, "gone");
  };
  EXPECT_EQ(errno_of([&] { store->sync(progress); }), ECANCELED);
  EXPECT_EQ(store->status().trash_files, 3);
}

TEST_F(UpkeepTest, AFailedSyncIsNotForgottenWithItsFile) {
  store.write("file", random_bytes(1000, 1));
  break_disk("sync", "/staging/");
  EXPECT_EQ(errno_of([&] { store.core().contents.make_durable(); }), EIO);
  disk.before_change = nullptr;
  EXPECT_EQ(errno_of([&] { store->sync(); }), EBADMSG);
  const ContentId id = store->attributes(store.ino("file")).content;
  EXPECT_EQ(store.core().contents.open(id)->flaw(), Flaw::interrupted);
}

TEST_F(UpkeepTest, AFileThatCannotBeSyncedHoldsUpNoOther) {
  Contents& contents = store.core().contents;
  const auto content_of = [&](std::string_view path) {
    store.write(path, bytes_of("text"));
    return contents.open(store->attributes(store.ino(path)).content);
  };
  contents.hold_until_durable(content_of("bad"));
  break_disk("sync", "/staging/");
  EXPECT_EQ(errno_of([&] { contents.make_durable(); }), EIO);
  disk.before_change = nullptr;
  const auto good = content_of("good");
  EXPECT_EQ(errno_of([&] { contents.make_durable(); }), EIO);
  EXPECT_TRUE(good->staged()->is_durable());
}

TEST_F(UpkeepTest, AFileThatCannotBePackedFailsNoWriteToAnother) {
  store.write("lost", bytes_of("text"));
  disk.remove(store.core().folder.staged(store->attributes(store.ino("lost")).content));
  for (uint8_t edit = 0; edit < 40; ++edit) store.open("file", O_WRONLY)->write(0, Bytes{edit});
  EXPECT_EQ(store.read("file"), Bytes{39});
}

TEST_F(UpkeepTest, RunningOutOfMemoryOnOneFileLeavesTheOthersPacked) {
  store.write("greedy", random_bytes(100 * kKiB, 1));
  store.write("modest", random_bytes(100 * kKiB, 2));
  bool has_thrown = false;
  disk.before_change = [&](const std::string& operation) {
    const bool is_pack = operation.find("/packs/") != std::string::npos;
    if (is_pack && !std::exchange(has_thrown, true)) throw std::bad_alloc();
  };
  EXPECT_EQ(errno_of([&] { store->sync(); }), ENOMEM);
  EXPECT_FALSE(store->view(store.ino("greedy"))->manifest());
  EXPECT_TRUE(store->view(store.ino("modest"))->manifest());
}

TEST_F(UpkeepTest, EveryFailedWriteCountsUntilItIsMadeUpFor) {
  const auto flaw_after = [&](const std::string& name, const std::vector<uint64_t>& retried) {
    const auto file = store.open(name, O_WRONLY);
    file->write(0, Bytes(100, 1));
    break_disk("write", "/staging/");
    for (const uint64_t offset : {10, 200, 100}) {
      EXPECT_EQ(errno_of([&] { file->write(offset, Bytes(10, 2)); }), EIO);
    }
    disk.before_change = nullptr;
    for (const uint64_t offset : retried) file->write(offset, Bytes(10, 2));
    if (retried.size() == 2) file->truncate(110);  // The writer gives up the rest.
    file->flush();
    return store->view(store.ino(name))->flaw();
  };
  EXPECT_EQ(flaw_after("last", {100}), Flaw::interrupted);
  EXPECT_EQ(flaw_after("not the first", {100, 200}), Flaw::interrupted);
  EXPECT_EQ(flaw_after("all that is left", {10, 100}), Flaw::none);
}

TEST_F(UpkeepTest, AFailedWriteIsNotHeldAgainstTheNextWriter) {
  store.write("file", Bytes(100, 1));
  const auto reader = store.open("file", O_RDONLY);
  break_disk("write", "/staging/");
  EXPECT_EQ(errno_of([&] { store.open("file", O_WRONLY)->write(100, Bytes(10, 2)); }), EIO);
  disk.before_change = nullptr;
  store.open("file", O_WRONLY)->write(0, Bytes(10, 3));
  EXPECT_EQ(store->view(store.ino("file"))->flaw(), Flaw::none);
}

TEST_F(UpkeepTest, TheBacklogOfAnEditIsWhatWasWritten) {
  store.write("file", random_bytes(kMiB, 1));
  EXPECT_EQ(store.core().contents.backlog(), kMiB);
  store->sync();
  store.open("file", O_WRONLY)->write(5, Bytes{1});
  EXPECT_EQ(store.core().contents.backlog(), 1);
  EXPECT_EQ(store->status().pending_bytes, 1);
}

TEST_F(UpkeepTest, AHeldContentIsPackedOnRequestThoughItsFileIsGone) {
  store.write("file", random_bytes(kMiB, 1));
  const ContentId id = store->attributes(store.ino("file")).content;
  const auto view = store->store().view(id);
  store.remove("file");
  store.collect(true);
  ASSERT_FALSE(view->manifest());
  store->store().pack({id}, {});
  EXPECT_TRUE(view->manifest());
}

TEST_F(UpkeepTest, TrimmingLeavesTheIndexAsPatientAsBefore) {
  store.core().index.trim();
  store.core().index.write(
      [](Db& db) { EXPECT_EQ(db.number("PRAGMA busy_timeout"), Db::kUsualPatienceMs); });
}

TEST_F(UpkeepTest, APreferredBaseIsForgottenWithItsHandle) {
  const std::weak_ptr<const void> kept = store->store().prefer_base(kRootIno, kRootIno);
  EXPECT_TRUE(kept.expired());
}

TEST_F(UpkeepTest, ATransactionThatIsUndoneLeavesAFileAsItWas) {
  const auto file = store.open("file", O_WRONLY);
  file->write(0, bytes_of("one"));
  const Inode before = store->attributes(store.ino("file"));
  int announced = 0;
  const auto subscription = store->changes().subscribe([&](auto) { ++announced; });
  const auto copy_and_fail = [&](TreeEdit& edit) {
    edit.copy({kRootIno, "copy"}, before);
    fail(EDOM, "undo it");
  };
  EXPECT_EQ(errno_of([&] { store->edit(copy_and_fail); }), EDOM);
  EXPECT_EQ(announced, 0);
  file->write(3, bytes_of("two"));
  EXPECT_EQ(store->attributes(before.ino).content, before.content) << "it was sealed";
  EXPECT_EQ(text_of(store.read("file")), "onetwo");
}

TEST_F(UpkeepTest, ParameterFilesThatTheKernelRemembersHoldNoSpace) {
  store.save("model", {random_weights("w", DType::f32, {1000}, 1)});
  Ino ino = kRootIno;
  for (const char* name : {".params", "model", "w.npy"}) {
    ino = store->lookup_and_retain(ino, name).value().ino;
  }
  store.remove("model");
  store.collect(true);
  EXPECT_EQ(store.pack_bytes(), 0);
}

}  // namespace
}  // namespace ckptfs::test

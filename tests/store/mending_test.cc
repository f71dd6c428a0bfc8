// Damage that parity mends, and bytes that have only a checksum.

#include <fcntl.h>
#include <gtest/gtest.h>

#include "store/health.h"
#include "support/test_store.h"

namespace ckptfs::test {
namespace {

class DiskTrouble : public testing::Test {
 protected:
  std::string file(std::string_view name) const { return fmt::format("{}/{}", store.path(), name); }
  std::string first_in(const std::string& folder) {
    return file(folder + "/" + disk.list(file(folder)).at(0));
  }
  Bytes bytes_at(const std::string& path) { return disk.bytes_of_file(path); }
  HealthReport verify(bool repair = false) { return store->store().verify(repair, {}); }

  SimulatedOs disk;
  TestStore store{disk};
};

class Healing : public DiskTrouble {
 protected:
  Healing() {
    for (int step = 0; step < 3; ++step) {
      nudge(model, 0.01, step);
      saved.push_back(safetensors_bytes(model));
      store.save(fmt::format("step-{}/model", step), model);
    }
    pack = first_in("packs");
    good = bytes_at(pack);
  }

  void expect_all_read() {
    for (size_t step = 0; step < saved.size(); ++step) {
      EXPECT_TRUE(store.read(fmt::format("step-{}/model", step)) == saved[step]) << step;
    }
  }

  // Lets time pass for the background work of a mount that nobody uses.
  void idle(int steps) {
    for (int step = 0; step < steps; ++step) disk.advance(scrubber->step(0, [](uint64_t) {}));
  }
  void start_scrubber() { scrubber.emplace(store.core(), store.upkeep().mender(), errors); }

  std::vector<NamedTensor> model{random_weights("w", DType::bf16, {100, 200}, 1)};
  std::vector<Bytes> saved;
  std::string pack;
  Bytes good;
  ErrorList errors;
  std::optional<Scrubber> scrubber;
};

TEST_F(Healing, AnySectorOfAPackIsMended) {
  for (uint64_t offset = 0; offset < good.size(); offset += kSectorBytes) {
    for (const bool is_unreadable : {false, true}) {
      SCOPED_TRACE(fmt::format("byte {}, unreadable: {}", offset, is_unreadable));
      is_unreadable ? disk.break_sector(pack, offset) : disk.flip_bit(pack, offset);
      store.reopen();
      const HealthReport report = verify();
      EXPECT_TRUE(!report.is_sound() && report.is_mendable());
      EXPECT_FALSE(verify().is_sound());
      if (offset % (2 * kSectorBytes) == 0) expect_all_read();
      EXPECT_TRUE(verify(true).is_sound());
      EXPECT_TRUE(bytes_at(pack) == good);
    }
  }
}

TEST_F(Healing, AReadWritesItsRepairBackAndStatusRemembersIt) {
  disk.flip_bit(pack, 9000);
  expect_all_read();
  EXPECT_TRUE(bytes_at(pack) == good);
  store.reopen();
  const Status status = store->status();
  ASSERT_EQ(status.repairs.size(), 1U);
  EXPECT_NE(status.repairs[0].text.find(pack), std::string::npos);
  EXPECT_TRUE(status.errors.empty());
}

TEST_F(Healing, AReadOnlyStoreIsMendedInMemory) {
  disk.break_sector(pack, 9000);
  store.options().read_only = true;
  store.reopen();
  disk.before_change = [](const std::string& operation) { ADD_FAILURE() << operation; };
  expect_all_read();
}

TEST_F(Healing, ASoundReadTouchesNoParity) {
  disk.break_sector(first_in("parity"), 0);
  expect_all_read();
  EXPECT_EQ(verify().problems.size(), 1U);
  EXPECT_EQ(verify(true).repairs.size(), 1U);
  disk.flip_bit(pack, 9000);
  store.reopen();
  expect_all_read();
}

TEST_F(Healing, BlocksLeaveASectorThatCannotBeWritten) {
  disk.break_sector(pack, 9000);
  disk.before_change = [refused = "write " + pack](const std::string& operation) {
    if (operation == refused) fail(EIO, "the disk has no spare sectors");
  };
  expect_all_read();
  EXPECT_TRUE(verify(true).is_sound());
  EXPECT_FALSE(disk.exists(pack));
  store.reopen();
  expect_all_read();
}

TEST_F(Healing, ARebuildMendsAPacksTable) {
  store.close();
  disk.break_sector(pack, good.size() - 1);
  disk.break_sector(file("index.sqlite"), 5000);
  repair_unopened_store(store.path(), disk);
  store.reopen();
  expect_all_read();
}

TEST_F(Healing, AnIdleStoreFindsAndMendsDamage) {
  start_scrubber();
  idle(100);
  disk.flip_bit(pack, 9000);
  disk.break_sector(file("journal"), 0);
  idle(200);
  EXPECT_TRUE(bytes_at(pack) == good);
  EXPECT_TRUE(verify().is_sound());
  EXPECT_EQ(store->status().repairs.size(), 2U);

  expect_all_read();
  disk.remove(pack);
  idle(1);
  EXPECT_TRUE(bytes_at(pack) == good);  // It was still open.
  disk.remove(pack);
  idle(1);
  EXPECT_EQ(errors.all().size(), 1U);
}

TEST_F(Healing, PacksWithoutParityGainItUnlessTheyAreDamaged) {
  for (const std::string& name : disk.list(file("parity"))) disk.remove(file("parity/" + name));
  EXPECT_TRUE(verify().is_sound());
  disk.flip_bit(pack, 9000);
  start_scrubber();
  idle(4);
  EXPECT_EQ(disk.list(file("parity")).size(), 2U);
  EXPECT_EQ(errors.all().size(), 1U);
}

TEST_F(Healing, ParityGoesWithItsPack) {
  for (int step = 0; step < 2; ++step) store.remove(fmt::format("step-{}", step));
  store.collect(true);
  EXPECT_EQ(disk.list(file("parity")), disk.list(file("packs")));
}

TEST_F(Healing, ACrashAtAnyChangeOfARepairLosesNothing) {
  disk.flip_bit(pack, 9000);
  disk.flip_bit(file("parity/" + disk.list(file("parity")).back()), 20);
  uint64_t changes = 0;
  disk.before_change = [&](const std::string& operation) {
    const auto crashed = disk.after(SimulatedOs::Crash::power_lost_midway, ++changes);
    TestStore recovered(*crashed);
    EXPECT_TRUE(recovered.read("step-2/model") == saved[2]) << operation;
    EXPECT_TRUE(recovered->store().verify(true, {}).is_sound()) << operation;
  };
  EXPECT_TRUE(verify(true).is_sound());
  disk.before_change = nullptr;
  EXPECT_GT(changes, 5U);
}

class Staging : public DiskTrouble {
 protected:
  void make_durable() {
    store.core().contents.make_durable();
    store.core().index.sync();
  }
  int read_error(TestStore& from) {
    return errno_of([&] { EXPECT_TRUE(from.read("file") == bytes); });
  }

  Bytes bytes = random_bytes(700'000, 1);
};

TEST_F(Staging, AFlippedBitIsNeitherServedNorPackedNorCalledSound) {
  store.write("file", bytes);
  make_durable();
  for (const uint64_t offset : {0, 300'000, 699'999}) {
    for (const bool is_reopened : {false, true}) {
      if (is_reopened) store.reopen();
      disk.flip_bit(first_in("staging"), offset);
      const HealthReport report = verify();
      EXPECT_FALSE(report.is_sound() || report.is_mendable());
      EXPECT_EQ(read_error(store), EBADMSG);
      EXPECT_EQ(errno_of([&] { store->sync(); }), EBADMSG);
      disk.flip_bit(first_in("staging"), offset);
    }
  }
  store->sync();
  EXPECT_EQ(read_error(store), 0);
}

TEST_F(Staging, ADamagedOldVersionFailsNoSync) {
  store.write("file", bytes);
  make_durable();
  disk.flip_bit(first_in("staging"), 5);
  store.write("file", bytes);
  store->sync();
  EXPECT_EQ(read_error(store), 0);
}

TEST_F(Staging, AnAppendDoesNotVouchForEarlierDamage) {
  store.write("file", bytes);
  store.reopen();
  disk.flip_bit(first_in("staging"), bytes.size() - 1);
  errno_of([&] { store.open("file", O_WRONLY)->write(bytes.size(), bytes_of("more")); });
  store.reopen();
  EXPECT_EQ(read_error(store), EBADMSG);
}

TEST_F(Staging, WritingOverDurableBytesIsNeverTakenForDamage) {
  for (const bool closes : {false, true}) {
    const auto writer = store.open("file", O_WRONLY | O_TRUNC);
    writer->write(0, bytes);
    closes ? void(writer->flush()) : writer->sync();
    make_durable();
    for (const uint64_t offset : {10, 400'000}) {
      bytes[offset] ^= 1;
      writer->write(offset, ByteView(bytes).subspan(offset, 1));
      EXPECT_EQ(read_error(store), 0);
      for (uint64_t seed = 0; seed < 6; ++seed) {
        using enum SimulatedOs::Crash;
        const auto crashed = disk.after(seed == 0 ? process_killed : power_lost_midway, seed);
        TestStore recovered(*crashed);
        EXPECT_NO_THROW(recovered.read("file"));
        EXPECT_TRUE(recovered->store().verify(false, {}).is_sound());
      }
    }
    writer->flush();
    store->sync();
    EXPECT_EQ(read_error(store), 0);
  }
}

TEST_F(Staging, PagesThatAFailedSyncDroppedAreNotServed) {
  store.write("file", bytes);
  disk.before_change = [&](const std::string& operation) {
    if (operation.starts_with("sync " + file("staging/"))) fail(EIO, "the write failed");
  };
  EXPECT_EQ(errno_of([&] { make_durable(); }), EIO);
  disk.before_change = nullptr;
  EXPECT_EQ(read_error(store), EBADMSG);
  store.reopen();
  EXPECT_EQ(read_error(store), EBADMSG);
}

// tools/test runs these on SQLite 3.46 too, which reads overflow pages in part.
using IndexPages = DiskTrouble;

TEST_F(IndexPages, NoFlippedBitOfALongValueIsServed) {
  const std::string value(text_of(random_bytes(30'000, 1)));
  store.write("file", {});
  store->set_xattr(store.ino("file"), "user.long", value, 0);
  store.close();
  size_t refused = 0;
  for (uint64_t offset = 3000; offset < bytes_at(file("index.sqlite")).size(); offset += 4096) {
    const auto copy = disk.after(SimulatedOs::Crash::process_killed, 0);
    copy->flip_bit(file("index.sqlite"), offset);
    const int error = errno_of([&] {
      TestStore opened(*copy);
      EXPECT_TRUE(opened->xattr(opened.ino("file"), "user.long") == value) << offset;
    });
    EXPECT_TRUE(error == 0 || error == EBADMSG);
    refused += error != 0 ? 1 : 0;
  }
  EXPECT_GT(refused, value.size() / 4096);
}

TEST_F(IndexPages, NorOneInTheLog) {
  const std::string value(30'000, 'v');
  store.write("file", {});
  const Ino ino = store.ino("file");
  store->set_xattr(ino, "user.long", value, 0);
  const std::string log = file("index.sqlite-wal");
  disk.flip_bit(log, text_of(bytes_at(log)).rfind(value.substr(0, 4000)) + 100);
  EXPECT_EQ(errno_of([&] { store->xattr(ino, "user.long"); }), EBADMSG);
}

TEST(Manifests, HaveAChecksumOfTheirOwn) {
  const Manifest manifest{BlockMap(3 * kMiB, {{0, 3 * kMiB, DType::f32}}), {5, 900, 70'000}};
  const Bytes good = manifest.serialize();
  for (size_t bit = 0; bit < 8 * good.size(); ++bit) {
    Bytes bytes = good;
    bytes[bit / 8] ^= 1U << bit % 8;
    errno_of([&] { EXPECT_EQ(Manifest::parse(bytes).serialize(), good) << bit; });
  }
}

}  // namespace
}  // namespace ckptfs::test

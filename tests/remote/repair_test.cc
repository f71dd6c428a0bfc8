// A store and a remote that mend each other.

#include <filesystem>

#include "checkpoint/latest.h"
#include "remote/node.h"
#include "remote/sync/mirror.h"
#include "remote/sync/repair.h"

namespace ckptfs::test {
namespace {

namespace fs = std::filesystem;

class Repairs : public RemoteTest {
 protected:
  Repairs() {
    first_.write("run/step-0/config.json", bytes_of("{}"));
    for (int step = 0; step < 3; ++step) saved_.push_back(train(first_, step));
    first_.push();
  }

  static void flip_bit(const std::string& path) {
    Bytes bytes = read_file(path);
    bytes[bytes.size() / 2] ^= 1;
    write_file(path, bytes);
  }
  // More than parity mends.
  static void ruin(const std::string& path) {
    const size_t size = fs::file_size(path);
    write_file(path, random_bytes(size, 1));
    if (size > 2 * kSectorBytes) return;
    fs::remove(fs::path(path).parent_path() / "../parity" / fs::path(path).stem() += ".parity");
  }

  std::string pack(int number) { return first_.core().folder.pack(number); }
  HealthReport verify(bool repair = false) { return first_->store().verify(repair, {}); }

  void expect_all_read(Node& node) {
    for (int step = 0; step < std::ssize(saved_); ++step) {
      EXPECT_TRUE(node.read(model_at(step)) == saved_[step]) << step;
    }
    EXPECT_EQ(node.text("run/step-0/config.json"), "{}");
  }
  void expect_remote_sound() {
    Node reader(url_);
    reader.follow();
    expect_all_read(reader);
    EXPECT_TRUE(remote::hidden_damage(remote::Remotes::of(reader.tree()).remote_at(url_)).empty());
  }
  void expect_store_sound_alone() {
    fs::remove_all(url_);
    fs::remove_all(first_.path() + "/cache");
    first_.reopen();
    expect_all_read(first_);
    EXPECT_TRUE(verify().is_sound());
  }

  std::vector<Bytes> saved_;
};

TEST_F(Repairs, ALostPackIsReadFromTheRemoteAndStoredAgainNoLarger) {
  const uint64_t before = first_.pack_bytes();
  for (const int number : {1, 2}) fs::remove(pack(number));
  first_.reopen();
  expect_all_read(first_);
  const HealthReport report = verify();
  EXPECT_TRUE(!report.is_sound() && report.is_mendable());
  EXPECT_TRUE(verify(true).is_sound());
  EXPECT_LT(first_.pack_bytes(), before * 101 / 100);
  EXPECT_EQ(first_->status().repairs.size(), 2U);
  expect_store_sound_alone();
}

TEST_F(Repairs, APullMendsWhatAReadFoundDamaged) {
  ruin(pack(1));
  first_.reopen();
  expect_all_read(first_);
  EXPECT_EQ(first_.pull().repairs.size(), 1U);
  expect_store_sound_alone();
}

TEST_F(Repairs, ARebuiltIndexStillFindsItsBlocksOnTheRemote) {
  first_.close();
  fs::remove(first_.path() + "/index.sqlite");
  repair_unopened_store(first_.path(), Os::real());
  first_.reopen();
  fs::remove(pack(1));
  EXPECT_TRUE(verify(true).is_sound());
  expect_store_sound_alone();
}

TEST_F(Repairs, AnUnpushedSaveIsMendedThroughItsPushedBase) {
  saved_.push_back(train(first_, 3));
  fs::remove(pack(1));
  first_.reopen();
  EXPECT_TRUE(verify(true).is_sound());
  expect_store_sound_alone();
}

TEST_F(Repairs, WithoutTheRemoteALostPackIsCalledLost) {
  fs::remove(pack(2));
  fs::remove_all(url_);
  first_.reopen();
  const HealthReport report = verify(true);
  EXPECT_FALSE(report.is_mendable());
  EXPECT_EQ(report.damaged.size(), 2U);
  EXPECT_EQ(errno_of([&] { first_.read(model_at(1)); }), EBADMSG);
}

TEST_F(Repairs, ParityMendsEachKindOfObject) {
  for (const std::string_view kind : {"data", "files", "log"}) {
    const std::string object = objects_in(kind).front();
    const Bytes good = read_file(object);
    flip_bit(object);
    Node reader(url_);
    reader.follow();
    expect_all_read(reader);
    EXPECT_EQ(reader->status().repairs.size(), 1U) << kind;
    EXPECT_FALSE(read_file(object) == good);  // It does not push.

    remote::write_back_mended(reader->store(), remote::Remotes::of(reader.tree()).remote_at(url_));
    EXPECT_TRUE(read_file(object) == good) << kind;
    flip_bit(object);
    EXPECT_EQ(Node(url_).repair_remote().repairs.size(), 1U);
    EXPECT_TRUE(read_file(object) == good) << kind;
  }
}

TEST_F(Repairs, AStoreMendsWhatParityCannot) {
  for (const std::string_view kind : {"parity", "log", "data", "files"}) {
    for (const bool is_missing : {false, true}) {
      SCOPED_TRACE(fmt::format("{}, missing: {}", kind, is_missing));
      const std::string object = objects_in(kind).front();
      is_missing ? void(fs::remove(object)) : ruin(object);
      if (kind == "data") {
        EXPECT_EQ(Node(url_).repair_remote().damaged.size(), 3U);
      }
      EXPECT_TRUE(first_.repair_remote().is_sound());
      expect_remote_sound();
    }
  }
}

TEST_F(Repairs, ALostLogRecordComesBackWithoutACachedCopy) {
  ruin(objects_in("log").front());
  fs::remove_all(first_.path() + "/cache");
  first_.reopen();
  first_.repair_remote();
  expect_remote_sound();
}

TEST_F(Repairs, ADamagedMarkerKeepsNobodyOut) {
  flip_bit(url_ + "/ckptfs-remote");
  second_.follow();
  expect_all_read(second_);
  EXPECT_EQ(first_.repair_remote().repairs.size(), 1U);
  expect_remote_sound();
}

TEST_F(Repairs, ARepairPushesNothingNew) {
  train(first_, 3);
  EXPECT_TRUE(first_.repair_remote().repairs.empty());
  second_.follow();
  EXPECT_FALSE(second_.has(model_at(3)));
}

TEST_F(Repairs, APushDoesNotBuildOnAnObjectThatIsKnownToBeDamaged) {
  ruin(objects_in("data").front());
  Node verifier(url_);
  verifier.follow();
  EXPECT_THROW(verifier.read(model_at(0)), Error);
  remote::Remotes::of(verifier.tree()).remote_at(url_).publish_damage();
  const Bytes model = train(first_, 3);
  first_.push("run/step-3");
  second_.follow();
  EXPECT_TRUE(second_.read(model_at(3)) == model);
}

TEST_F(Repairs, LatestPassesOverWhatCannotBeReadHereOrThere) {
  const auto latest = [](Node& node) {
    return checkpoint::choose_latest(node.tree(), "run", checkpoint::Newest::by_step).path;
  };
  weights_[0] = random_weights("a", DType::bf16, {400, 500}, 9);
  train(first_, 3);
  first_.push();
  ruin(objects_in("data").front());
  second_.follow();
  EXPECT_EQ(latest(second_), "run/step-2");
  EXPECT_EQ(latest(first_), "run/step-3");
  ruin(pack(4));
  first_.reopen();
  EXPECT_EQ(latest(first_), "run/step-2");
}

TEST_F(Repairs, CollectionTakesParityWithItsObject) {
  first_.collect_remote({"run/step-2"});
  EXPECT_EQ(objects_in("parity").size(),
            objects_in("data").size() + objects_in("files").size() + objects_in("log").size());
}

}  // namespace
}  // namespace ckptfs::test

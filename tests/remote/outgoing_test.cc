// What a push takes, what it holds back, and what a mount's uploads must not do.

#include <fcntl.h>

#include <filesystem>
#include <thread>

#include "remote/mirror.h"
#include "remote/node.h"
#include "store/store.h"

namespace ckptfs::test {
namespace {

class Outgoing : public RemoteTest {
 protected:
  bool is_remote(std::string_view path) {
    Node reader(url_);
    reader.follow();
    return reader.has(path);
  }

  void write_with_hole(std::string_view path) {
    first_.open(path, O_WRONLY)->write(64 * kKiB, bytes_of("end"));
  }
};

TEST_F(Outgoing, AKilledSavesTemporaryFileHoldsItsTagOnlyUntilThatIsSavedAgain) {
  train(first_, 1);
  write_with_hole("run/step-1/.tmpAbC123");
  EXPECT_EQ(first_.push().held.at(0).path, "run/step-1");
  EXPECT_FALSE(is_remote(model_at(1)));

  train(first_, 1);
  EXPECT_EQ(first_.push().held.at(0).path, "run/step-1/.tmpAbC123");
  EXPECT_TRUE(is_remote(model_at(1)));
  EXPECT_FALSE(is_remote("run/step-1/.tmpAbC123"));
}

TEST_F(Outgoing, ARankWithNothingToSaveHoldsNothingBack) {
  train(first_, 1);
  first_.write("run/step-1/__1_0.distcp", {});
  EXPECT_TRUE(first_.push().held.empty());
  EXPECT_TRUE(is_remote("run/step-1/__1_0.distcp"));
}

TEST_F(Outgoing, LatestWaitsForItsOwnTagAndNoOther) {
  write_with_hole("run/step-1/states.pt");
  first_.write("run/latest", bytes_of("step-1"));
  first_.write("run/notes.txt", bytes_of("a"));
  first_.push();
  EXPECT_FALSE(is_remote("run/latest"));
  EXPECT_TRUE(is_remote("run/notes.txt"));

  train(first_, 2);
  first_.write("run/latest", bytes_of("step-2"));
  write_with_hole("run/step-3/states.pt");
  first_.push();
  EXPECT_TRUE(is_remote("run/latest"));
}

TEST_F(Outgoing, ATagThatReadersWouldRefuseFailsAloneAndKeepsLatestBack) {
  train(first_, 1);
  first_.write("run/latest", bytes_of("step-1"));
  first_.write("notes.txt", bytes_of("a"));
  Ino folder = first_.ino("run/step-1");
  for (int depth = 0; depth < 17; ++depth) {
    folder = first_->make(folder, std::string(250, 'x'), {.mode = S_IFDIR | 0755}).ino;
  }
  EXPECT_EQ(first_.push().failed.at(0).path, "run/step-1");
  EXPECT_TRUE(second_.pull().problems.empty());
  EXPECT_TRUE(second_.has("notes.txt"));
  EXPECT_FALSE(second_.has("run/latest"));
}

TEST_F(Outgoing, SavingAShownFileAgainMendsIt) {
  const Bytes model = train(first_, 1);
  first_.push();
  second_.follow();
  std::filesystem::remove(objects_in("data").at(0));
  second_.save(model_at(1), weights_);
  second_.follow();
  second_.push();
  Node reader(url_);
  EXPECT_TRUE(reader.pull().problems.empty());
  EXPECT_EQ(reader.read(model_at(1)), model);
}

TEST_F(Outgoing, AMountDoesNotMakeAVanishedRemoteAnew) {
  train(first_, 1);
  first_.push();
  std::filesystem::rename(url_, url_ + "-away");
  train(first_, 2);
  remote::Mirror mirror(first_.tree(), url_, true);
  EXPECT_EQ(errno_of([&] { mirror.flush({}); }), ENOENT);
  EXPECT_FALSE(std::filesystem::exists(url_));
  std::filesystem::rename(url_ + "-away", url_);
  EXPECT_EQ(mirror.flush({}).tags, std::vector<std::string>{"run/step-2"});
}

TEST_F(Outgoing, StatusAnswersInAnOutage) {
  first_.write("code/README", bytes_of("its format is not known without its bytes"));
  first_.push();
  remote::Mirror mirror(second_.tree(), url_, true);
  std::filesystem::rename(url_, url_ + "-away");
  train(second_, 1);
  EXPECT_EQ(mirror.status().unpushed.back().path, "run/step-1");
}

TEST_F(Outgoing, ABusyLogHoldsBackNeitherItsTagNorItsNeighbours) {
  train(first_, 1);
  for (const char* path : {"run/step-1/train.log", "run/train.log", "run/latest"}) {
    first_.write(path, bytes_of("step-1"));
  }
  first_->sync({});
  first_->store().index.write([&](Db& db) {
    db.run("UPDATE inodes SET ctime = ctime - ? WHERE id NOT IN (?, ?)",
           {20 * kSecond, first_.ino("run/step-1/train.log"), first_.ino("run/train.log")});
  });
  remote::Mirror mirror(first_.tree(), url_, true);
  mirror.start({});
  const auto is_waiting = [](const remote::MirrorStatus& status) {
    return status.unpushed.size() != 1 || status.unpushed[0].bytes != 6;
  };
  for (int look = 0; look < 800 && is_waiting(mirror.status()); ++look) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  EXPECT_TRUE(is_remote(model_at(1)));
  EXPECT_TRUE(is_remote("run/latest"));
}

}  // namespace
}  // namespace ckptfs::test

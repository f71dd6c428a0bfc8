// What a push takes, what it holds back, and what a mount's uploads must not do.

#include <fcntl.h>

#include <filesystem>
#include <thread>

#include "remote/node.h"
#include "remote/sync/mirror.h"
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

  void write_unfilled(std::string_view path) {
    const auto file = first_.open(path, O_WRONLY);
    file->truncate(64 * kKiB);
    file->write(0, bytes_of("start"));
  }
};

TEST_F(Outgoing, AKilledSaveIsSentWithItsFlawMarked) {
  train(first_, 1);
  write_unfilled("run/step-1/.tmpAbC123");
  EXPECT_EQ(first_.push().unfinished.at(0).path, "run/step-1/.tmpAbC123");
  second_.follow();
  Node puller(url_);
  puller.pull();
  for (Node* node : {&second_, &puller}) {
    EXPECT_EQ((*node)->view(node->ino("run/step-1/.tmpAbC123"))->flaw(), Flaw::unwritten);
    EXPECT_EQ(node->read("run/step-1/.tmpAbC123"), first_.read("run/step-1/.tmpAbC123"));
  }
}

TEST_F(Outgoing, AnUnfinishedOverwriteLeavesReadersTheWholeFinishedTag) {
  const auto save = [&](const std::string& name, size_t cut) {
    nudge(weights_, 0.01, cut + name.size());
    Bytes bytes = safetensors_bytes(weights_);
    first_.write("last/" + name, ByteView(bytes).first(bytes.size() - cut));
    return bytes;
  };
  const Bytes model = save("model.safetensors", 0);
  const Bytes state = save("optimizer.safetensors", 0);
  first_.push();
  const Bytes new_model = save("model.safetensors", 0);
  const size_t whole = save("optimizer.safetensors", 100).size();
  EXPECT_TRUE(first_.push().failed.empty());
  EXPECT_EQ(first_.push().sent_bytes, 0U);
  first_.follow();
  second_.follow();
  EXPECT_EQ(first_.read("last/optimizer.safetensors").size(), whole - 100);
  EXPECT_EQ(second_.read("last/model.safetensors"), model);
  EXPECT_EQ(second_.read("last/optimizer.safetensors"), state);
  const Bytes new_state = save("optimizer.safetensors", 0);
  first_.push();
  second_.follow();
  EXPECT_EQ(second_.read("last/model.safetensors"), new_model);
  EXPECT_EQ(second_.read("last/optimizer.safetensors"), new_state);
}

TEST_F(Outgoing, AnOpenLogArrivesAsFarAsItHasCome) {
  auto log = first_.open("run/train.log", O_WRONLY);
  std::string text;
  for (const std::string_view line : {"one\n", "two\n", "three\n"}) {
    log->write(text.size(), bytes_of(line));
    text += line;
    first_.push();
    second_.follow();
    EXPECT_EQ(second_.text("run/train.log"), text);
  }
  log.reset();
  first_.push();
  second_.follow();
  EXPECT_EQ(second_->view(second_.ino("run/train.log"))->flaw(), Flaw::none);
  EXPECT_EQ(first_.push().sent_bytes, 0U);
}

TEST_F(Outgoing, RequestsDoNotGrowWithTheNumberOfTags) {
  std::atomic<int> requests = 0;
  first_.before_request = [&](std::string_view, const std::string&) { ++requests; };
  const auto push_one = [&](int step) {
    first_.write(fmt::format("run/step-{}/state.json", step), bytes_of(std::to_string(step)));
    requests = 0;
    first_.push();
    return requests.load();
  };
  push_one(0);
  const int early = push_one(1);
  int least = INT_MAX;
  for (int step = 2; step < 60; ++step) {
    const int count = push_one(step);
    if (step > 50) least = std::min(least, count);
  }
  EXPECT_LE(least, early);
  EXPECT_LE(objects_in("log").size(), 25U);
  second_.follow();
  EXPECT_EQ(second_->list(second_.ino("run")).size(), 60U);
}

TEST_F(Outgoing, SmallFilesShareObjects) {
  for (int file = 0; file < 200; ++file)
    first_.write(fmt::format("{}/{}", file / 4, file), random_bytes(2000, file));
  first_.push();
  EXPECT_EQ(objects_in("data").size() + objects_in("files").size(), 2U);
  second_.follow();
  EXPECT_EQ(second_.read("49/199"), random_bytes(2000, 199));
}

TEST_F(Outgoing, OldRenamesAreFoldedAwayWithoutChangingTheTree) {
  first_.write("a/x", bytes_of("x"));
  first_.write("gone", bytes_of("g"));
  first_.remove("gone");
  first_->edit([&](TreeEdit& edit) {
    for (int turn = 0; turn < 11'001; ++turn)
      edit.rename({kRootIno, turn % 2 == 0 ? "a" : "b"}, {kRootIno, turn % 2 == 0 ? "b" : "a"}, 0);
  });
  first_.collect();
  EXPECT_LT(first_->store().read().feed(0).size(), 10'100U);
  first_.push();
  second_.follow();
  EXPECT_EQ(second_.text("b/x"), "x");
  EXPECT_EQ(second_->list(kRootIno).size(), 1U);
}

TEST_F(Outgoing, ARankWithNothingToSaveHoldsNothingBack) {
  train(first_, 1);
  first_.write("run/step-1/__1_0.distcp", {});
  EXPECT_TRUE(first_.push().unfinished.empty());
  EXPECT_TRUE(is_remote("run/step-1/__1_0.distcp"));
}

TEST_F(Outgoing, LatestAndRotationWaitForTheirOwnTagAndNoOther) {
  const auto write_and_lose = [&](const std::string& path) {
    first_.write(path, bytes_of("state"));
    std::filesystem::remove(first_.core().folder.staged(first_->resolve(path)->content));
  };
  train(first_, 0);
  first_.push();
  write_and_lose("run/step-1/states.pt");
  first_.write("run/latest", bytes_of("step-1"));
  first_.write("run/notes.txt", bytes_of("a"));
  first_.remove("run/step-0");
  EXPECT_EQ(first_.push().failed.size(), 3U);
  EXPECT_FALSE(is_remote("run/latest"));
  EXPECT_TRUE(is_remote("run/notes.txt") && is_remote(model_at(0)));

  first_.write(model_at(2), safetensors_bytes(weights_));
  first_.write("run/latest", bytes_of("step-2"));
  write_and_lose("run/step-3/states.pt");
  first_.push();
  EXPECT_TRUE(is_remote("run/latest"));
  EXPECT_FALSE(is_remote(model_at(0)));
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
  remote::Mirror mirror(first_.tree(), url_, true);
  mirror.start();
  for (int look = 0; look < 600 && !is_remote("run/latest"); ++look) {
    for (const char* path : {"run/step-1/train.log", "run/train.log"})
      first_.write(path, bytes_of(std::to_string(look)));
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  EXPECT_TRUE(is_remote(model_at(1)));
  EXPECT_TRUE(is_remote("run/latest"));
}

}  // namespace
}  // namespace ckptfs::test

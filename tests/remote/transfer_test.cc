#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>

#include "remote/node.h"

namespace ckptfs::test {
namespace {

using Transfers = RemoteTest;

TEST_F(Transfers, CarryBytesNamesAndTimes) {
  const Bytes model = train(first_, 1);
  first_.write("run/step-1/empty", {});
  first_.make_directories("run/step-1/nothing");
  first_->make(first_.ino("run"), "last", {.mode = S_IFLNK | 0777, .target = "step-1"});
  first_->set_xattr(first_.ino("run/step-1"), "user.note", "lossy", 0);
  first_->change(first_.ino(model_at(1)), {.mode = 0640, .mtime = 5});
  first_->change(first_.ino("run/step-1"), {.mtime = 7});
  EXPECT_EQ(first_.push().files, 3U);

  EXPECT_EQ(second_.pull().files, 3U);
  std::filesystem::remove_all(url_);
  second_.reopen();
  EXPECT_EQ(second_.read(model_at(1)), model);
  EXPECT_EQ(second_->resolve(model_at(1))->mode, S_IFREG | 0640U);
  EXPECT_EQ(second_->resolve(model_at(1))->mtime, 5);
  EXPECT_EQ(second_->resolve("run/step-1")->mtime, 7);
  EXPECT_EQ(second_->resolve("run/last")->target, "step-1");
  EXPECT_EQ(second_->xattr(second_.ino("run/step-1"), "user.note"), "lossy");
  EXPECT_TRUE(second_.has("run/step-1/empty") && second_.has("run/step-1/nothing"));
  EXPECT_EQ(second_->list(kRootIno).size(), 1U);
}

TEST_F(Transfers, MoveOnlyWhatIsMissing) {
  const uint64_t small = train(first_, 1).size() / 50;
  first_.push();
  second_.pull();
  EXPECT_EQ(first_.push().sent_bytes, 0U);
  EXPECT_EQ(second_.push().sent_bytes, 0U);
  EXPECT_EQ(second_.pull().fetched_bytes, 0U);

  // Each side builds on what it has pushed or pulled, also after a restart.
  for (int step = 2; step < 6; ++step) {
    Node& writer = step % 2 == 0 ? first_ : second_;
    Node& reader = step % 2 == 0 ? second_ : first_;
    const Bytes model = train(writer, step);
    writer.reopen();
    reader.reopen();
    EXPECT_LT(writer.push().sent_bytes, small) << step;
    EXPECT_LT(reader.pull().fetched_bytes, small) << step;
    EXPECT_EQ(reader.read(model_at(step)), model);
  }
}

TEST_F(Transfers, TakeANamedTagAlone) {
  train(first_, 1);
  const Bytes model = train(first_, 2);
  train(first_, 3);
  EXPECT_EQ(first_.push("run/step-2").tags, std::vector<std::string>{"run/step-2"});
  EXPECT_EQ(errno_of([&] { second_.pull("run/step-1"); }), ENOENT);
  first_.push();
  second_.pull("run/step-2");
  EXPECT_EQ(second_.read(model_at(2)), model);
  EXPECT_EQ(second_->list(second_.ino("run")).size(), 1U);
}

TEST_F(Transfers, MarkWhatIsNotWhole) {
  const Bytes model = train(first_, 2);
  first_.write("run/step-2/optimizer.safetensors", ByteView(model).first(1000));
  const auto writing = first_.open("run/step-3/optimizer.pt", O_WRONLY);
  writing->write(0, bytes_of("half"));
  EXPECT_EQ(first_.push().unfinished.size(), 2U);
  second_.follow();
  Node puller(url_);
  puller.pull();
  for (Node* node : {&second_, &puller}) {
    const auto flaw_of = [&](const char* path) { return (*node)->view(node->ino(path))->flaw(); };
    EXPECT_EQ(flaw_of("run/step-2/optimizer.safetensors"), Flaw::truncated);
    EXPECT_EQ(flaw_of("run/step-3/optimizer.pt"), Flaw::interrupted);
  }
}

TEST_F(Transfers, APullFollowsRenamesAndDeletionsWithoutFetching) {
  const Bytes model = train(first_, 1);
  first_.write("run/step-1/stale", bytes_of("s"));
  first_.push();
  second_.pull();
  first_.remove("run/step-1/stale");
  first_.rename("run/step-1", "run/best");
  first_.push();
  EXPECT_LT(second_.pull().fetched_bytes, 1000U);
  EXPECT_EQ(second_.read("run/best/model.safetensors"), model);
  EXPECT_FALSE(second_.has("run/step-1") || second_.has("run/best/stale"));
}

TEST_F(Transfers, APushThatFailsAnywhereShowsNoHalfTagAndResumes) {
  const Bytes model = train(first_, 1);
  first_.write("run/step-1/config.json", bytes_of("{}"));
  bool is_done = false;
  for (int allowed = 0; !is_done; ++allowed) {
    std::filesystem::remove_all(url_);
    std::atomic<int> left = allowed;
    first_.before_request = [&](std::string_view verb, const std::string&) {
      if (verb == "put" && --left < 0) fail(EREMOTEIO, "the network is down");
    };
    is_done = errno_of([&] { first_.push(); }) == 0;
    first_.before_request = {};
    const auto data = objects_in("data");
    const bool has_model = !data.empty() && std::filesystem::file_size(data[0]) > 1000;
    Node reader(url_);
    errno_of([&] { reader.follow(); });
    EXPECT_EQ(reader.has(model_at(1)), reader.has("run/step-1/config.json"));
    EXPECT_EQ(first_.push().sent_bytes < model.size() / 50, has_model) << allowed;
    reader.follow();
    EXPECT_EQ(reader.read(model_at(1)), model);
  }
}

TEST_F(Transfers, APullThatFailsShowsNoHalfTagAndResumes) {
  const Bytes model = train(first_, 1);
  first_.write("run/step-1/config.json", bytes_of("{}"));
  first_.push();
  const std::string config = objects_in("data").back();
  second_.before_request = [&](std::string_view, const std::string& key) {
    if (config.ends_with(key)) fail(EREMOTEIO, "the network is down");
  };
  EXPECT_EQ(errno_of([&] { second_.pull(); }), EREMOTEIO);
  EXPECT_TRUE(second_->list(kRootIno).empty());
  second_.before_request = {};
  second_.reopen();
  EXPECT_LT(second_.pull().fetched_bytes, 100U);
  EXPECT_EQ(second_.read(model_at(1)), model);
}

TEST_F(Transfers, DamageIsReportedAndAPushMendsIt) {
  const Bytes model = train(first_, 1);
  first_.push();
  first_.write("other/notes.txt", bytes_of("notes"));
  first_.push();
  // The log goes first, since mending the others leaves records that stand in for each other.
  for (const std::string_view kind : {"log", "data", "files"}) {
    for (const bool is_missing : {false, true}) {
      const std::string object = objects_in(kind).front();
      Bytes bytes = read_file(object);
      bytes[bytes.size() / 2] ^= 1;
      std::filesystem::remove_all(url_ + "/parity");
      write_file(object, bytes);
      if (is_missing) std::filesystem::remove(object);
      Node reader(url_);
      const remote::PullReport report = reader.pull();
      EXPECT_NE(reader.has(model_at(1)), reader.has("other/notes.txt")) << kind;
      if (kind != "log" || !is_missing) {
        ASSERT_EQ(report.problems.size(), 1U) << kind;
        EXPECT_NE(report.problems[0].find(object), std::string::npos) << report.problems[0];
      }
      std::filesystem::remove(object);
      first_.push();
      EXPECT_TRUE(reader.pull().problems.empty());
      EXPECT_EQ(reader.read(model_at(1)), model);
    }
  }
}

TEST_F(Transfers, RemoteChainsStayBoundedWhileTheStoreRotates) {
  weights_.resize(1);
  Bytes model;
  for (int step = 1; step <= 14; ++step) {
    nudge(weights_, 1, step);
    model = train(first_, step);
    first_.push();
    if (step > 1) first_.remove(fmt::format("run/step-{}", step - 1));
    first_.collect(true);
  }
  for (const std::string& file : objects_in("files")) {
    const auto record = remote::FileRecord::parse(read_file(file));
    EXPECT_LE(record.chain(record.manifest.blocks[0]).size(), 4U);
  }
  second_.follow();
  EXPECT_EQ(objects_in("files").size(), 14U);
  EXPECT_EQ(second_->list(second_.ino("run")).size(), 2U);
  EXPECT_EQ(second_.read(model_at(14)), model);
}

}  // namespace
}  // namespace ckptfs::test

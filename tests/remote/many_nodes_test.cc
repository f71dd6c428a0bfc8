#include <fcntl.h>

#include <filesystem>

#include "ops/snapshot.h"
#include "ops/tensors/tag_editor.h"
#include "remote/node.h"
#include "store/health/rebuild.h"
#include "store/health/verify.h"

namespace ckptfs::test {
namespace {

using ManyNodes = RemoteTest;
using Following = RemoteTest;
using RemoteCollection = RemoteTest;

TEST_F(ManyNodes, AReaderSeesTheUnionAndBothVersionsOfAConflict) {
  for (auto [node, rank] : {std::pair(&first_, "0"), {&second_, "1"}}) {
    node->write(fmt::format("step-1/rank{}.txt", rank), bytes_of(rank));
    node->write("step-1/config.json", bytes_of("same"));
    node->write("step-1/seed.txt", bytes_of(rank));
  }
  EXPECT_TRUE(first_.push().conflicts.empty());
  const std::vector<remote::Conflict> conflicts = second_.push().conflicts;
  ASSERT_EQ(conflicts.size(), 1U);
  EXPECT_EQ(conflicts[0].path, "step-1/seed.txt");
  const std::string older = conflicts[0].others.at(0);

  Node reader(url_);
  EXPECT_EQ(reader.pull().conflicts.size(), 1U);
  EXPECT_EQ(reader.text("step-1/rank0.txt") + reader.text("step-1/rank1.txt"), "01");
  EXPECT_EQ(reader.text(older) + reader.text("step-1/seed.txt"), "01");
  EXPECT_EQ(reader.push().sent_bytes, 0U);
  // Each writer keeps its own under the plain name.
  const std::string beside = first_.pull().conflicts.at(0).others.at(0);
  EXPECT_EQ(first_.text("step-1/seed.txt") + first_.text(beside), "01");

  second_.follow();
  EXPECT_TRUE(second_.has(older));
  reader.collect_remote({older});
  second_.follow();
  EXPECT_FALSE(second_.has(older));
  EXPECT_TRUE(first_.pull().conflicts.empty());
  EXPECT_EQ(first_.text("step-1/seed.txt"), "1");
}

TEST_F(ManyNodes, OverwritingAVersionThatWasSeenIsNoConflict) {
  for (const std::string_view text : {"a", "b", "a", "c"}) {
    Node& writer = text == "a" ? first_ : second_;
    errno_of([&] { writer.follow(); });
    writer.write("latest", bytes_of(text));
    EXPECT_TRUE(writer.push().conflicts.empty());
    EXPECT_EQ(first_.push().sent_bytes + second_.push().sent_bytes, 0U);
    Node reader(url_);
    reader.follow();
    EXPECT_EQ(reader.text("latest"), text);
  }
  first_.collect_remote();
  EXPECT_EQ(objects_in("tags").size(), 1U);
}

TEST_F(ManyNodes, APullNeverOverwritesWhatTheRemoteLacks) {
  first_.write("notes", bytes_of("theirs"));
  first_.push();
  second_.pull();
  second_.write("notes", bytes_of("mine"));
  EXPECT_EQ(second_.pull().kept, std::vector<std::string>{"notes"});
  first_.write("notes", bytes_of("newer"));
  first_.push();
  const std::string beside = second_.pull().conflicts.at(0).others.at(0);
  EXPECT_EQ(second_.text("notes") + second_.text(beside), "minenewer");
}

TEST_F(Following, FetchesOnlyWhatIsRead) {
  train(first_, 1);
  const Bytes model = train(first_, 2);
  first_.push();
  second_.follow();
  EXPECT_EQ(second_->resolve(model_at(2))->size, model.size());
  EXPECT_LT(second_.fetched(), 1000U);
  const auto file = second_.open(model_at(2), O_RDONLY);
  Bytes last(100);
  copy_slices(file->read(model.size() - last.size(), last.size()), last);
  EXPECT_TRUE(same_bytes(last, ByteView(model).last(last.size())));
  EXPECT_LT(second_.fetched(), weights_[1].values.size());
  EXPECT_EQ(second_.read(model_at(2)), model);
}

TEST_F(Following, KeepsTheCacheWithinItsLimit) {
  for (int file = 0; file < 8; ++file)
    first_.write(std::to_string(file), random_bytes(60 * kKiB, file));
  first_.push();
  remote::Remotes::of(second_.tree()).cache().set_disk_limit(200 * kKiB);
  second_.follow();
  for (int file = 0; file < 8; ++file) {
    EXPECT_EQ(second_.read(std::to_string(file)), random_bytes(60 * kKiB, file));
  }
  EXPECT_LE(Os::real().disk_usage(second_.path() + "/cache"), 208 * kKiB);
  second_.reopen();
  second_.read("7");
  EXPECT_EQ(second_.fetched(), 0U);
}

TEST_F(Following, WhatIsMadeHereOutlivesTheRemote) {
  Bytes model = train(first_, 1);
  first_.push();
  second_.follow();
  ops::make_snapshot(second_.tree(), "run/step-1", "kept", false);
  ops::make_snapshot(second_.tree(), "run/step-1", "edited", true);
  second_.open("edited/model.safetensors", O_WRONLY)->write(5000, bytes_of("x"));
  const Bytes next = train(second_, 2);

  first_.collect_remote({"run"});
  second_.follow();
  std::filesystem::remove_all(second_.path() + "/cache");
  second_.reopen();
  EXPECT_FALSE(second_.has("run/step-1"));
  EXPECT_EQ(second_.read("kept/model.safetensors"), model);
  EXPECT_EQ(second_.read(model_at(2)), next);
  model[5000] = 'x';
  EXPECT_EQ(second_.read("edited/model.safetensors"), model);
}

TEST_F(Following, ARemoteTagCanBeTheBaseOfAMergeUnlessItChangesMeanwhile) {
  const Bytes model = train(first_, 1);
  first_.push();
  second_.follow();
  const ops::Tag base = ops::open_tag(second_.tree(), "run/step-1");
  ops::TagEditor(second_.tree(), base, "merged").publish({.made_by = "merge"}, {});
  EXPECT_EQ(second_.read("merged/model.safetensors"), model);

  train(first_, 1);
  first_.push();
  second_.follow();
  EXPECT_EQ(errno_of([&] { ops::TagEditor(second_.tree(), base, "late"); }), EBUSY);
}

TEST_F(Following, ALocalDeleteSticksAndLeavesTheRemoteAlone) {
  const Bytes model = train(first_, 1);
  first_.push();
  second_.follow();
  for (Node* node : {&first_, &second_}) {
    node->remove("run/step-1");
    node->collect(true);
    node->push();
    node->collect_remote();
    node->follow();
    EXPECT_FALSE(node->has("run/step-1"));
    node->pull("run/step-1");
    EXPECT_EQ(node->read(model_at(1)), model);
  }
}

TEST_F(Following, AnOutageIsNeitherDamageNorAnEmptyRemote) {
  const Bytes model = train(first_, 1);
  first_.push();
  second_.follow();
  std::filesystem::rename(url_, url_ + "-away");
  EXPECT_EQ(errno_of([&] { second_.follow(); }), ENOENT);
  EXPECT_EQ(errno_of([&] { second_.read(model_at(1)); }), EREMOTEIO);
  EXPECT_TRUE(verify_store(second_->store(), false, {}).damaged.empty());
  std::filesystem::rename(url_ + "-away", url_);

  second_->sync_names();
  second_.close();
  std::filesystem::remove(second_.path() + "/index.sqlite");
  repair_unopened_store(second_.path(), Os::real());
  second_.reopen();
  EXPECT_EQ(second_.read(model_at(1)), model);
}

TEST_F(RemoteCollection, KeepsTheBasesOfWhatIsLeft) {
  train(first_, 1);
  const Bytes model = train(first_, 2);
  first_.write("junk/a", random_bytes(100 * kKiB, 1));
  first_.push();
  write_file(url_ + "/data/README", bytes_of("not ours"));
  EXPECT_EQ(errno_of([&] { first_.collect_remote({"junk", "typo"}); }), ENOENT);
  EXPECT_EQ(first_.collect_remote().freed_bytes, 0U);
  EXPECT_GT(first_.collect_remote({"run/step-1", "junk"}).freed_bytes, 100 * kKiB);
  second_.pull();
  EXPECT_FALSE(second_.has("run/step-1") || second_.has("junk"));
  EXPECT_EQ(second_.read(model_at(2)), model);
  EXPECT_EQ(first_.collect_remote({"run"}).stored_bytes, 0U);
  EXPECT_EQ(objects_in("data"), std::vector{url_ + "/data/README"});

  first_.push();
  Node reader(url_);
  reader.pull();
  EXPECT_EQ(reader.read(model_at(2)), model);
}

TEST_F(RemoteCollection, RevivesNothingWhereverItStops) {
  first_.write("steady", bytes_of("s"));
  for (const std::string_view text : {"a", "b", "c"}) {
    first_.write("latest", bytes_of(text));
    first_.push();
  }
  bool is_done = false;
  for (int allowed = 0; !is_done; ++allowed) {
    std::atomic<int> left = allowed;
    first_.before_request = [&](std::string_view verb, const std::string&) {
      if ((verb == "put" || verb == "remove") && --left < 0) fail(EREMOTEIO, "the network is down");
    };
    is_done = errno_of([&] { first_.collect_remote(); }) == 0;
    Node reader(url_);
    EXPECT_TRUE(reader.pull().conflicts.empty());
    EXPECT_EQ(reader.text("latest") + reader.text("steady"), "cs");
  }
  EXPECT_EQ(objects_in("data").size(), 2U);
}

TEST_F(RemoteCollection, TakesNothingFromAPushUnderWay) {
  train(first_, 1);
  first_.push();
  const Bytes model = train(first_, 2);
  int refusals = 0;
  first_.before_request = [&](std::string_view verb, const std::string& key) {
    if (verb != "put" || !key.starts_with("tags/")) return;
    refusals += errno_of([&] { second_.collect_remote({"run/step-1"}); }) == EBUSY ? 1 : 0;
  };
  first_.push("run/step-2");
  EXPECT_EQ(refusals, 1);
  second_.collect_remote();
  second_.pull();
  EXPECT_FALSE(second_.has("run/step-1"));
  EXPECT_EQ(second_.read(model_at(2)), model);
}

TEST_F(RemoteCollection, WaitsForAnotherMachinesLockUntilItIsStale) {
  first_.write("a", bytes_of("a"));
  first_.push();
  const std::string lock = url_ + "/locks/push-0123456789abcdef-1-1.lock";
  write_file(lock, {});
  EXPECT_EQ(errno_of([&] { first_.collect_remote(); }), EBUSY);
  last_write_time(std::filesystem::path(lock),
                  std::filesystem::file_time_type::clock::now() - std::chrono::minutes(6));
  first_.collect_remote();
  EXPECT_TRUE(objects_in("locks").empty());
}

}  // namespace
}  // namespace ckptfs::test

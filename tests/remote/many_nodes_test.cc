#include <fcntl.h>

#include <filesystem>

#include "ops/snapshot.h"
#include "ops/tensors/tag_editor.h"
#include "remote/node.h"
#include "remote/sync/evict.h"
#include "remote/sync/mirror.h"
#include "store/health.h"

namespace ckptfs::test {
namespace {

using ManyNodes = RemoteTest;
using Following = RemoteTest;
using RemoteCollection = RemoteTest;

TEST_F(ManyNodes, AllAgreeOnTheVersionSavedLastAndTheOtherIsKept) {
  for (auto [node, rank] : {std::pair(&first_, "0"), {&second_, "1"}}) {
    node->write(fmt::format("step-1/rank{}.txt", rank), bytes_of(rank));
    node->write("step-1/config.json", bytes_of("same"));
    node->write("step-1/seed.txt", bytes_of(rank));
  }
  EXPECT_TRUE(second_.push().conflicts.empty());
  const std::vector<remote::Conflict> conflicts = first_.push().conflicts;
  ASSERT_EQ(conflicts.size(), 1U);
  EXPECT_EQ(conflicts[0].path, "step-1/seed.txt");

  Node reader(url_);
  EXPECT_EQ(reader.pull().conflicts.size(), 1U);
  EXPECT_EQ(reader.text("step-1/rank0.txt") + reader.text("step-1/rank1.txt"), "01");
  EXPECT_EQ(reader.push().sent_bytes, 0U);
  first_.follow();
  second_.follow();
  for (Node* node : {&reader, &first_, &second_}) {
    EXPECT_EQ(node->text("step-1/seed.txt"), "1");
    EXPECT_EQ((*node)->list(node->ino("step-1")).size(), 4U);
  }
  const std::string older = remote::without_history(conflicts[0].others.at(0));
  reader.pull(older);
  EXPECT_EQ(reader.text(older), "0");
  reader.collect_remote({older});
  EXPECT_TRUE(first_.pull().conflicts.empty());
  EXPECT_EQ(first_.text("step-1/seed.txt"), "1");
}

TEST_F(ManyNodes, ALoneRmdirSparesWhatAnotherNodeSavedThere) {
  second_.make_directories("run");
  const Bytes model = train(first_, 1);
  second_.remove("run");
  first_.push();
  second_.push();
  second_.follow();
  EXPECT_EQ(second_.read(model_at(1)), model);
}

TEST_F(ManyNodes, OfTwoOverlappingWritesTheOneClosedLastWins) {
  auto slow = first_.open("file", O_WRONLY);
  slow->write(0, bytes_of("slow"));
  second_.write("file", bytes_of("quick"));
  slow.reset();
  first_.push();
  second_.push();
  second_.follow();
  EXPECT_EQ(second_.text("file"), "slow");
}

TEST_F(ManyNodes, ARenameByOneNodeMovesTheOthersFilesWithoutAFetch) {
  first_.write("run/step-1.tmp/rank0", bytes_of("0"));
  second_.write("run/step-1.tmp/rank1", bytes_of("1"));
  const Ino own = second_.ino("run/step-1.tmp/rank1");
  first_.rename("run/step-1.tmp", "run/step-1");
  first_.push();
  second_.follow();
  EXPECT_EQ(second_.ino("run/step-1/rank1"), own);
  second_.push();
  first_.follow();
  EXPECT_EQ(first_.text("run/step-1/rank1"), "1");
  EXPECT_FALSE(first_.has("run/step-1.tmp") || second_.has("run/step-1.tmp"));
}

TEST_F(ManyNodes, AFileThatARotationOvertakesStaysHereUntilTheHistoryHasIt) {
  second_.write("step-1/rank1", bytes_of("1"));
  first_.write("step-1/rank0", bytes_of("0"));
  first_.push();
  first_.remove("step-1");
  first_.push();
  second_.follow();
  EXPECT_TRUE(second_.has("step-1/rank1"));
  second_.push();
  second_.follow();
  EXPECT_FALSE(second_.has("step-1"));
  Node reader(url_);
  reader.pull("step-1");
  EXPECT_EQ(reader.text("step-1/rank0") + reader.text("step-1/rank1"), "01");
}

TEST_F(ManyNodes, ASlowClockStillOverwritesWhatItHasSeenAndIsReported) {
  SimulatedOs years_behind;
  Node late(url_, years_behind);
  first_.write("file", bytes_of("old"));
  first_.push();
  late.follow();
  late.write("file", bytes_of("new"));
  EXPECT_NE(late.push().remarks.at(0).find("clock"), std::string::npos);
  first_.follow();
  EXPECT_EQ(first_.text("file"), "new");
}

TEST_F(ManyNodes, TwoRemotesAtOneUrlAreNotConfused) {
  const Bytes model = train(first_, 1);
  first_.push();
  std::filesystem::remove_all(url_);
  second_.write("other", bytes_of("x"));
  second_.push();
  EXPECT_EQ(errno_of([&] { first_.follow(); }), ESTALE);
  EXPECT_GT(first_.push().sent_bytes, model.size() / 2);
  first_.reopen();
  first_.follow();
  EXPECT_EQ(first_.read(model_at(1)), model);
  EXPECT_TRUE(first_.has("other"));
}

TEST_F(ManyNodes, ASecondRemoteGetsTheSameTree) {
  first_.write("a.tmp/x", bytes_of("x"));
  first_.write("gone", bytes_of("g"));
  first_.push();
  second_.follow();
  second_.rename("a.tmp", "a");
  second_.remove("gone");
  second_.push();
  first_.follow();
  remote::Remote backup(remote::address_of(temp_ / "backup"),
                        remote::Remotes::of(first_.tree()).cache());
  EXPECT_TRUE(remote::push(first_.tree(), backup, {}).failed.empty());
  Node reader(backup.url());
  reader.follow();
  EXPECT_EQ(reader.text("a/x"), "x");
  EXPECT_EQ(reader->list(kRootIno).size(), 1U);
}

TEST_F(Following, EvictingKeepsATagListedAndOnlyWhatTheRemoteHolds) {
  const Bytes model = train(first_, 1);
  first_.write("run/step-1/lost", random_bytes(2 * kMiB, 1));
  first_.push();
  first_.write("run/step-1/new", bytes_of("not pushed"));
  std::filesystem::remove(objects_in("data").at(0));
  remote::FetchCache none(Os::real(), "");
  remote::Remote holder(remote::address_of(url_), none);
  const remote::EvictReport report = remote::evict(first_.tree(), holder, "run/step-1", {});
  EXPECT_EQ(report.files, 1U);
  EXPECT_EQ(report.kept.size(), 2U);
  first_.collect();
  EXPECT_LT(first_.pack_bytes(), 2 * kMiB + model.size() / 10);
  first_.follow();
  EXPECT_EQ(first_.read(model_at(1)), model);
  first_.pull(model_at(1));
  EXPECT_EQ(first_->status().remote_only_bytes, 0U);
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
  EXPECT_EQ(objects_in("log").size(), 1U);
}

TEST_F(ManyNodes, APullNeverOverwritesWhatTheRemoteLacks) {
  first_.write("notes", bytes_of("theirs"));
  first_.push();
  second_.pull();
  second_.write("notes", bytes_of("mine"));
  EXPECT_EQ(second_.pull().kept, std::vector<std::string>{"notes"});
  first_.write("notes", bytes_of("newer"));
  first_.push();
  EXPECT_EQ(second_.pull().kept, std::vector<std::string>{"notes"});
  EXPECT_EQ(second_.text("notes"), "mine");
  second_.push();
  second_.pull();
  EXPECT_EQ(second_.text("notes"), "newer");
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
  EXPECT_LT(second_.fetched(), 4 * kKiB);  // the records that the files share, and no data
}

TEST_F(Following, WhatIsMadeHereOutlivesTheRemote) {
  Bytes model = train(first_, 1);
  first_.write("run/unread", bytes_of("only on the remote"));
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
  EXPECT_FALSE(second_.has("run/unread"));
  EXPECT_EQ(second_.read("kept/model.safetensors"), model);
  EXPECT_EQ(second_.read(model_at(2)), next);
  model[5000] = 'x';
  EXPECT_EQ(second_.read("edited/model.safetensors"), model);
}

TEST_F(Following, ARemoteTagCanBeTheBaseOfAMergeUnlessItChangesMeanwhile) {
  const Bytes model = train(first_, 1);
  first_.push();
  second_.follow();
  const checkpoint::Tag base = checkpoint::open_tag(second_.tree(), "run/step-1");
  ops::TagEditor(second_.tree(), base, "merged").publish({.made_by = "merge"}, {});
  EXPECT_EQ(second_.read("merged/model.safetensors"), model);

  train(first_, 1);
  first_.push();
  second_.follow();
  EXPECT_EQ(errno_of([&] { ops::TagEditor(second_.tree(), base, "late"); }), EBUSY);
}

TEST_F(Following, ADeleteThatIsNotPushedSticksHereAndLeavesTheRemoteAlone) {
  const Bytes model = train(first_, 1);
  first_.push();
  second_.follow();
  second_.remove("run/step-1");
  second_.collect(true);
  second_.follow();
  first_.follow();
  EXPECT_FALSE(second_.has("run/step-1"));
  EXPECT_TRUE(first_.has("run/step-1"));
  second_.pull("run/step-1");
  EXPECT_EQ(second_.read(model_at(1)), model);
}

TEST_F(Following, APushedDeleteLosesNothingUntilTheHistoryIsCollected) {
  const Bytes model = train(first_, 1);
  first_.push();
  second_.follow();
  first_.remove("run/step-1");
  first_.collect(true);
  first_.push("run/step-1");
  EXPECT_EQ(first_.collect_remote().freed_bytes, 0U);
  second_.follow();
  EXPECT_FALSE(second_.has("run/step-1"));
  Node reader(url_);
  reader.pull("run/step-1");
  EXPECT_EQ(reader.read(model_at(1)), model);
  EXPECT_GT(first_.collect_history().freed_bytes, model.size() / 2);
  EXPECT_EQ(errno_of([&] { second_.pull("run/step-1"); }), ENOENT);
  reader.push();
  second_.follow();
  EXPECT_EQ(second_.read(model_at(1)), model);
}

TEST_F(Following, AnOutageIsNeitherDamageNorAnEmptyRemote) {
  const Bytes model = train(first_, 1);
  first_.push();
  second_.follow();
  std::filesystem::rename(url_, url_ + "-away");
  EXPECT_EQ(errno_of([&] { second_.follow(); }), ENOENT);
  EXPECT_EQ(errno_of([&] { second_.read(model_at(1)); }), EREMOTEIO);
  EXPECT_TRUE(second_->store().verify(false, {}).damaged.empty());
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
  EXPECT_GE(first_.collect_remote({"run/step-1", "junk"}).freed_bytes, 100 * kKiB);
  second_.pull();
  EXPECT_FALSE(second_.has("run/step-1") || second_.has("junk"));
  EXPECT_EQ(second_.read(model_at(2)), model);
  EXPECT_EQ(first_.collect_remote({"r*"}).stored_bytes, 0U);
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
    is_done = errno_of([&] { first_.collect_history(); }) == 0;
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
    if (verb != "put" || !key.starts_with("log/")) return;
    refusals += errno_of([&] { second_.collect_remote({"run/step-1"}); }) == EBUSY ? 1 : 0;
  };
  first_.push("run/step-2");
  EXPECT_EQ(refusals, 1);
  second_.collect_remote({"run/step-1"});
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

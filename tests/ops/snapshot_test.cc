// Snapshots, shared copies and small edits, on a tree without a mount.

#include "ops/snapshot.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include "checkpoint/provenance.h"
#include "ops/draft.h"
#include "ops/restore.h"
#include "store/health.h"
#include "store/store.h"
#include "support/test_store.h"

namespace ckptfs::test {
namespace {

class SharingTest : public testing::Test {
 protected:
  ops::SnapshotReport freeze(const std::string& source, const std::string& path) {
    return ops::make_snapshot(store.tree(), source, path, false);
  }
  std::shared_ptr<Content> content_at(std::string_view path) {
    return store.core().contents.open(store->attributes(store.ino(path)).content);
  }
  // As `cp`, with calls of at most `step` bytes.
  void copy(std::string_view from, std::string_view to, uint64_t step) {
    const auto source = store.open(from, O_RDONLY);
    const auto target = store.open(to, O_WRONLY);
    for (uint64_t at = 0, count = 1; count > 0; at += count) {
      count = target->copy_from(*source, at, at, step);
    }
  }
  uint64_t staged_bytes() { return disk.disk_usage(store.path() + "/staging"); }

  SimulatedOs disk;
  TestStore store{disk, 600 * kSecond};
  const Bytes first = random_bytes(20000, 1);
  const Bytes second = random_bytes(20000, 2);
};

TEST_F(SharingTest, ASnapshotMovesNoDataAndOutlivesItsSource) {
  store.write("run/step-1/packed", first);
  store->sync();
  store.write("run/step-1/rank0/staged", second);
  store->link(store.ino("run/step-1/packed"), store.ino("run/step-1"), "twin");
  const Time saved = store->attributes(store.ino("run/step-1")).mtime;
  disk.before_change = [](const std::string& operation) {
    EXPECT_EQ(operation.find("/staging"), std::string::npos) << operation;
    EXPECT_EQ(operation.find("/packs"), std::string::npos) << operation;
  };
  EXPECT_EQ(freeze("run/step-1", "keep/best").bytes, 60000);
  disk.before_change = {};
  EXPECT_EQ(store->attributes(store.ino("keep/best")).mtime, saved);
  EXPECT_EQ(store.ino("keep/best/twin"), store.ino("keep/best/packed"));

  store.open("run/step-1/rank0/staged", O_WRONLY)->write(0, first);
  store.remove("run");
  store.collect(true);
  EXPECT_TRUE(store.read("keep/best/packed") == first);
  EXPECT_TRUE(store.read("keep/best/rank0/staged") == second);
  EXPECT_TRUE(store->store().verify(false, {}).is_sound());

  ops::delete_snapshot(store.tree(), "keep/best");
  store.collect(true);
  EXPECT_EQ(store.pack_bytes(), 0);
}

TEST_F(SharingTest, AWriterGoesOnAndOnlyItsSnapshotIsIncomplete) {
  for (const bool writes_again : {false, true}) {
    const std::string path = writes_again ? "longer" : "same";
    auto writer = store.open(path, O_WRONLY);
    writer->write(0, first);
    EXPECT_EQ(freeze(path, path + ".kept").unfinished, std::vector{path + ".kept"});
    EXPECT_EQ(content_at(path)->flaw(), Flaw::writing);
    if (writes_again) writer->write(10000, second);
    writer.reset();
    store->sync();
    EXPECT_TRUE(store.read(path + ".kept") == first);
    EXPECT_EQ(content_at(path + ".kept")->flaw(), Flaw::interrupted);
    EXPECT_EQ(content_at(path)->flaw(), Flaw::none);
    EXPECT_EQ(store.read(path).size(), writes_again ? 30000 : 20000);
  }
}

TEST_F(SharingTest, ACrashLeavesASnapshotWholeOrAbsent) {
  store.write("tag/a", first);
  store.write("tag/b/c", second);
  store->sync();
  store->sync_names();
  std::vector<std::unique_ptr<SimulatedOs>> crashes;
  const auto crash = [&](const std::string& /*operation*/) {
    crashes.push_back(disk.after(SimulatedOs::Crash::power_lost_midway, crashes.size()));
  };
  disk.before_change = crash;
  freeze("tag", "kept");
  disk.before_change = {};
  crashes.push_back(disk.after(SimulatedOs::Crash::power_lost, 0));
  for (const auto& crashed : crashes) {
    TestStore after(*crashed);
    if (!after->resolve("kept") && crashed != crashes.back()) continue;
    EXPECT_TRUE(after.read("kept/a") == first && after.read("kept/b/c") == second);
    EXPECT_EQ(errno_of([&] { after.remove("kept/b/c"); }), EROFS);
  }
}

TEST_F(SharingTest, RestoreCannotChangeASnapshotAndBringsItBackFrozen) {
  store.write("loose", first);
  store.remove("loose");
  store.write("tag/file", second);
  freeze("tag/file", "loose");
  freeze("tag", "kept");
  EXPECT_EQ(errno_of([&] { ops::restore(store.tree(), "loose", {}); }), EROFS);
  EXPECT_EQ(errno_of([&] { ops::restore(store.tree(), "loose", {.to = "kept/new"}); }), EROFS);
  EXPECT_TRUE(store.read("loose") == second);

  ops::delete_snapshot(store.tree(), "kept");
  ops::restore(store.tree(), "kept/file", {.to = "rescued"});
  store.write("rescued", first);
  ops::restore(store.tree(), "kept", {});
  EXPECT_TRUE(store.read("kept/file") == second);
  EXPECT_EQ(errno_of([&] { store.write("kept/file", first); }), EROFS);
}

TEST_F(SharingTest, CopiesOfALossyTagStayLossy) {
  store.write("sparse/model", first);
  store->edit([&](TreeEdit& edit) {
    checkpoint::record_provenance(edit, store.ino("sparse"), {"sparsify", {"a", "b"}, true, "1%"});
  });
  freeze("sparse", "kept");
  ops::make_snapshot(store.tree(), "kept/model", "branch", true);
  const auto origin = checkpoint::provenance_of(store.tree(), store.ino("branch")).value();
  EXPECT_TRUE(origin.lossy);
  EXPECT_EQ(origin.note, "1%");
  EXPECT_EQ(origin.inputs, std::vector<std::string>{"kept/model"});
  for (const char* text : {"", "[]", "{", R"({"made_by":1,"inputs":[]})", R"({"made_by":"x"})"}) {
    store->set_xattr(store.ino("branch"), checkpoint::kOriginAttribute, text, 0);
    EXPECT_FALSE(checkpoint::provenance_of(store.tree(), store.ino("branch"))) << text;
  }
}

TEST_F(SharingTest, UnfinishedDraftsStayOutOfASnapshot) {
  const ops::Draft draft(store.tree(), "run/merged");
  store->make(draft.directory(), draft.name(), own_node(S_IFDIR | 0755));
  freeze("run", "kept");
  EXPECT_TRUE(store->list(store.ino("kept")).empty());
}

TEST_F(SharingTest, AWholeCopySharesTheContentEvenInParts) {
  store.write("source", first);
  for (const char* name : {"of-staged", "of-packed"}) {
    const uint64_t staged = staged_bytes();
    copy("source", name, 3000);
    EXPECT_EQ(staged_bytes(), staged);
    EXPECT_EQ(content_at(name), content_at("source"));
    store->sync();
  }
  EXPECT_LT(store.pack_bytes(), first.size() + 1000);
  store.write("old", second);
  copy("source", "old", kGiB);
  EXPECT_EQ(content_at("old"), content_at("source"));
  EXPECT_TRUE(store.history("old") == std::vector<Bytes>{second});

  store.open("of-staged", O_WRONLY)->write(0, second);
  EXPECT_TRUE(store.read("source") == first && store.read("of-packed") == first);
}

TEST_F(SharingTest, AnyRangeIsCopiedRight) {
  store.write("source", first);
  const auto source = store.open("source", O_RDONLY);
  const auto target = store.open("target", O_RDWR);
  Bytes expected;
  const std::vector<std::array<uint64_t, 3>> calls{
      {0, 0, 100},   {100, 100, 50}, {200, 200, 50},      {0, 0, 10},    {7, 90, 500},
      {590, 590, 9}, {0, 0, 700},    {19000, 700, 50000}, {20000, 0, 5}, {0, 0, 30000}};
  for (const auto& [from, to, size] : calls) {
    const uint64_t count = std::min(size, first.size() - from);
    ASSERT_EQ(target->copy_from(*source, from, to, size), count);
    expected.resize(std::max(expected.size(), to + count));
    std::ranges::copy(ByteView(first).subspan(from, count), expected.data() + to);
    ASSERT_TRUE(read_all(*target) == expected) << from << " " << to;
  }
  EXPECT_EQ(errno_of([&] { source->copy_from(*target, 0, 0, 1); }), EBADF);
}

TEST_F(SharingTest, ACopyFollowsASourceThatChangesMidway) {
  store.write("source", first);
  const auto source = store.open("source", O_RDWR);
  auto target = store.open("target", O_WRONLY);
  target->copy_from(*source, 0, 0, 5000);
  source->write(0, second);
  target->copy_from(*source, 5000, 5000, kGiB);
  target.reset();
  store->sync();
  Bytes expected = second;
  std::copy_n(first.begin(), 5000, expected.begin());
  EXPECT_TRUE(store.read("target") == expected);
}

TEST_F(SharingTest, PackingAnEditNeitherStoresNorReadsTheOtherBlocks) {
  std::vector<NamedTensor> tensors{random_weights("first", DType::f32, {200, 200}, 1),
                                   random_weights("small", DType::f32, {20, 20}, 2),
                                   random_weights("edited", DType::f32, {50, 50}, 3),
                                   random_weights("last", DType::f32, {200, 200}, 4)};
  const uint64_t whole = store.save("model", tensors);
  const std::vector<BlockId> before = content_at("model")->manifest()->blocks;
  ops::clone_into(store.tree(), store.ino("model"), kRootIno, "edit");
  nudge(tensors[2], 0.1, 5);
  store.open("edit", O_WRONLY)
      ->write(content_at("model")->manifest()->map.extents()[2].offset, tensors[2].values);

  // While this block is damaged, reading it would fail. Only larger tensors are sampled.
  const BlockRecord small = block_table::get(*store.core().index.read(), before[1]);
  const auto pack = disk.open(store.core().folder.pack(small.pack), Os::Open::write);
  Bytes payload(small.stored);
  pack->read(small.offset, payload);
  pack->write(small.offset, Bytes(small.stored));
  store->sync();
  pack->write(small.offset, payload);

  EXPECT_LT(store.pack_bytes() - whole, 2000);
  std::vector<BlockId> after = content_at("edit")->manifest()->blocks;
  EXPECT_NE(std::exchange(after[2], before[2]), before[2]);
  EXPECT_EQ(after, before);
  store.remove("model");
  store.collect(true);
  EXPECT_TRUE(store.read("edit") == safetensors_bytes(tensors));
}

TEST_F(SharingTest, BytesThatWereCutOffDoNotComeBackWithTheirBlock) {
  Bytes bytes = random_bytes(600 * kKiB, 1);
  store.write("file", bytes);
  store->sync();
  store->change(store.ino("file"), {.size = 300 * kKiB});
  freeze("file", "cut");
  store->change(store.ino("file"), {.size = bytes.size()});
  store->sync();
  std::fill(bytes.begin() + 300 * kKiB, bytes.end(), 0);
  EXPECT_TRUE(store.read("file") == bytes);
  bytes.resize(300 * kKiB);
  EXPECT_TRUE(store.read("cut") == bytes);
}

}  // namespace
}  // namespace ckptfs::test

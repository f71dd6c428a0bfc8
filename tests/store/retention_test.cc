#include <fcntl.h>
#include <gtest/gtest.h>

#include "store/store.h"
#include "support/test_store.h"

namespace ckptfs::test {
namespace {

Bytes version(uint64_t number) {
  return safetensors_bytes({random_weights("w", DType::f32, {1000}, number)});
}

class Versions : public testing::Test {
 protected:
  static constexpr Time kTrash = 600 * kSecond;

  void expect_history(std::string_view path, std::initializer_list<uint64_t> numbers) {
    store.collect();
    std::vector<Bytes> expected;
    for (const uint64_t number : numbers) expected.push_back(version(number));
    const std::vector<Bytes> found = store.history(path);
    EXPECT_TRUE(found == expected) << found.size() << " versions";
  }

  SimulatedOs disk;
  TestStore store{disk, kTrash};
};

TEST_F(Versions, OverwritingInPlaceOrByRenameKeepsThePreviousOne) {
  for (const uint64_t number : {1, 2, 3}) store.write("model", version(number));
  expect_history("model", {2});
  store.write("draft", version(4));
  store.rename("draft", "model");
  expect_history("model", {3});
  store.open("model", O_RDWR)->write(200, bytes_of("edit"));
  expect_history("model", {4});
}

TEST_F(Versions, AppendingKeepsNone) {
  for (uint64_t line = 0; line < 40; ++line) {
    store.open("log", O_WRONLY)->write(line, bytes_of("x"));
    if (line == 20) store->sync();
  }
  expect_history("log", {});
  EXPECT_EQ(store.read("log"), Bytes(40, 'x'));
}

TEST_F(Versions, GrowingAFileBeforeOverwritingItKeepsThePreviousOne) {
  const uint64_t size = version(1).size();
  for (const char* name : {"extended", "by-name", "appended"}) store.write(name, version(1));
  store->change(store.ino("by-name"), {.size = size + 100});
  store.open("by-name", O_RDWR)->write(200, bytes_of("edit"));
  {
    const auto extended = store.open("extended", O_RDWR);
    extended->truncate(size + 100);
    extended->write(200, bytes_of("edit"));
    const auto appended = store.open("appended", O_RDWR);
    appended->write(size, bytes_of("more"));
    appended->write(200, bytes_of("edit"));
  }
  store.collect();
  disk.advance(kTrash);
  for (const char* name : {"extended", "by-name", "appended"}) expect_history(name, {1});
}

TEST_F(Versions, KeepIsRememberedByTheStore) {
  store.options().keep = 3;
  store.reopen();
  store.options().keep.reset();
  store.reopen();
  for (const uint64_t number : {1, 2, 3, 4, 5}) store.write("model", version(number));
  expect_history("model", {2, 3, 4});
}

TEST_F(Versions, AnIncompleteOneNeverDisplacesACompleteOne) {
  store.write("model", version(1));
  store.write("model", ByteView(version(2)).first(500));
  store.write("model", {});
  {
    const auto preallocated = store.open("model", O_RDWR | O_TRUNC);
    preallocated->truncate(version(3).size());
    preallocated->write(0, ByteView(version(3)).first(500));
  }
  store.write("model", version(4));
  store.collect();
  disk.advance(kTrash);
  expect_history("model", {1});
}

TEST_F(Versions, TheyFollowARename) {
  for (const uint64_t number : {1, 2}) store.write("tmp-1/model", version(number));
  store.rename("tmp-1", "step-1");
  store.rename("step-1/model", "step-1/weights");
  expect_history("step-1/weights", {1});
  expect_history("tmp-1/model", {});
}

TEST_F(Versions, TrashLastsItsTimeAndIsCounted) {
  for (const uint64_t number : {1, 2}) store.write("tag/model", version(number));
  store->sync();
  EXPECT_EQ(store->status().version_files, 1);
  EXPECT_GT(store->status().version_bytes, 3000);
  store.remove("tag");
  disk.advance(kTrash - 10 * kSecond);
  expect_history("tag/model", {1, 2});
  EXPECT_EQ(store->status().version_bytes, 0);
  EXPECT_GT(store->status().trash_bytes, 6000);
  disk.advance(10 * kSecond);
  expect_history("tag/model", {});
  EXPECT_EQ(store.pack_bytes(), 0);
}

}  // namespace
}  // namespace ckptfs::test

// Writes that are acknowledged before they reach the staging file.

#include <fcntl.h>
#include <gtest/gtest.h>

#include <future>

#include "base/error.h"
#include "support/test_store.h"

namespace ckptfs::test {
namespace {

class AcknowledgedWrite : public testing::Test {
 protected:
  void before_staging_writes(std::function<void()> action) {
    disk.before_change = [action = std::move(action)](const std::string& operation) {
      if (operation.starts_with("write /disk/store/staging")) action();
    };
  }

  // Returns whether it was acknowledged early.
  bool write_piece(uint64_t number) {
    bool is_acknowledged = false;
    file->write(number * piece.size(), piece, [&] { is_acknowledged = true; });
    return is_acknowledged;
  }

  Flaw flaw() { return store->view(store.ino("model"))->flaw(); }

  SimulatedOs disk;
  TestStore store{disk};
  std::unique_ptr<Handle> file = store.open("model", O_RDWR);
  const Bytes piece = random_bytes(100'000, 1);
};

TEST_F(AcknowledgedWrite, ReadsSizesAndClosesWaitForThoseInFlight) {
  constexpr uint64_t kPieces = 11;
  for (uint64_t number = 0; number + 2 < kPieces; ++number) ASSERT_TRUE(write_piece(number));
  std::promise<void> go_on;
  before_staging_writes([gate = go_on.get_future().share()] { gate.wait(); });
  std::vector<std::future<void>> waiting;
  for (const uint64_t number : {kPieces - 2, kPieces - 1}) {
    std::promise<void> acknowledged;
    waiting.push_back(std::async(std::launch::async, [&, number] {
      file->write(number * piece.size(), piece, [&] { acknowledged.set_value(); });
    }));
    acknowledged.get_future().wait();
  }
  const Ino ino = store.core().read().resolve("model")->ino;
  auto size = std::async(std::launch::async, [&] { return store->attributes(ino).size; });
  auto bytes = std::async(std::launch::async, [&] { return read_all(*file).size(); });
  waiting.push_back(std::async(std::launch::async, [&] { file->flush(); }));
  EXPECT_EQ(waiting.back().wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  go_on.set_value();
  EXPECT_EQ(size.get(), kPieces * piece.size());
  EXPECT_EQ(bytes.get(), kPieces * piece.size());
  waiting.clear();
  EXPECT_EQ(flaw(), Flaw::none);
}

TEST_F(AcknowledgedWrite, AFullDiskRefusesTheWriteItself) {
  disk.capacity = 8 * kMiB;
  uint64_t written = 0;
  EXPECT_EQ(errno_of([&] {
              while (write_piece(written)) ++written;
            }),
            ENOSPC);
  EXPECT_GT(written, 10U);
  EXPECT_EQ(read_all(*file).size(), written * piece.size());
}

TEST_F(AcknowledgedWrite, ALateFailureReachesTheWriterAndMarksTheFile) {
  ASSERT_TRUE(write_piece(0));
  before_staging_writes([] { fail(EIO, "the disk broke"); });
  EXPECT_TRUE(write_piece(1));
  disk.before_change = nullptr;
  EXPECT_EQ(errno_of([&] { write_piece(2); }), EIO);
  EXPECT_EQ(errno_of([&] { file->sync(); }), EIO);
  EXPECT_EQ(errno_of([&] { file->flush(); }), EIO);
  EXPECT_EQ(flaw(), Flaw::interrupted);

  for (const uint64_t number : {1, 2}) write_piece(number);
  file->flush();
  EXPECT_EQ(flaw(), Flaw::none);
}

}  // namespace
}  // namespace ckptfs::test

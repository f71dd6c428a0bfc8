// A remote that is slow, or whose bytes take room, must cost the store's own files nothing.

#include <fcntl.h>
#include <gtest/gtest.h>

#include <future>

#include "ops/snapshot.h"
#include "remote/remotes.h"
#include "support/test_store.h"

namespace ckptfs::test {
namespace {

using namespace std::chrono_literals;

// One file of sevens, whose reads wait until they are let through.
class StalledFiles final : public RemoteFiles {
 public:
  static constexpr uint64_t kSize = 64 * kKiB;

  std::shared_ptr<const FileView> open(ByteView /*reference*/) override {
    return std::make_shared<View>(*this);
  }
  void shrink_cache(uint64_t /*bytes*/) override {}

  std::atomic<int> readers = 0;
  std::promise<void> release;

 private:
  struct View final : FileView {
    explicit View(StalledFiles& owner) : files(owner) {}
    uint64_t size() const override { return kSize; }
    uint64_t identity() const override { return 1; }
    std::shared_ptr<const formats::Layout> layout() const override {
      return std::make_shared<const formats::Layout>();
    }
    Slices read_slices(uint64_t /*offset*/, uint64_t size, ReadAhead* /*ahead*/) const override {
      ++files.readers;
      files.released_.wait();
      Buffer bytes(size);
      std::ranges::fill(bytes.span(), 7);
      return {slice_of(std::move(bytes))};
    }
    StalledFiles& files;
  };

  std::shared_future<void> released_ = release.get_future();
};

TEST(SlowRemote, AStalledFetchHoldsUpNobodyElse) {
  StoreOptions options = TestStore::quiet_options();
  options.make_remote_files = [](Store&) { return std::make_unique<StalledFiles>(); };
  TestStore store(options);
  auto& files = dynamic_cast<StalledFiles&>(*store->store().remote_files());
  const Ino tag = store.make_directories("tag");
  store->edit([&](TreeEdit& edit) {
    edit.make({tag, "far"},
              {.mode = S_IFREG | 0644,
               .content = edit.add_remote_content(StalledFiles::kSize, Flaw::none, Bytes{1})});
  });
  store.open("tag/far", O_WRONLY)->write(0, Bytes{1});

  auto reading = std::async(std::launch::async, [&] { return store.read("tag/far"); });
  auto syncing = std::async(std::launch::async, [&] { store->sync(); });
  while (files.readers < 2) std::this_thread::sleep_for(1ms);
  auto others = std::async(std::launch::async, [&] {
    ops::make_snapshot(store.tree(), "tag", "frozen", false);
    store.write("other/file", random_bytes(kMiB, 1));
    store->pack(store.ino("other"), {});
    store.collect();
    return store->store().verify(false, {}).is_sound() && store->status().pending_files == 1;
  });
  EXPECT_EQ(others.wait_for(60s), std::future_status::ready);

  files.release.set_value();
  EXPECT_TRUE(others.get());
  syncing.get();
  Bytes expected(StalledFiles::kSize, 7);
  expected[0] = 1;
  EXPECT_EQ(reading.get(), expected);
  EXPECT_TRUE(store->view(store.ino("frozen/far"))->manifest());
  EXPECT_EQ(store.read("frozen/far"), expected);
}

TEST(SlowRemote, AFullDiskCostsTheCacheBeforeOldVersions) {
  SimulatedOs disk;
  disk.capacity = 64 * kMiB;
  TestStore store(disk, 600 * kSecond);
  store.options().make_remote_files = remote::Remotes::make;
  store.reopen();
  const Bytes old_version = random_bytes(4 * kMiB, 1);
  store.write("file", old_version);
  store.write("file", bytes_of("new"));
  store->sync();
  for (int piece = 0; piece < 30; ++piece) {
    remote::Remotes::of(store.tree()).cache().get(std::to_string(piece), [] {
      Buffer zeros;
      zeros.resize(kMiB);
      return zeros;
    });
  }
  ASSERT_GT(disk.disk_usage(store.path() + "/cache"), 29 * kMiB);
  for (int file = 0; file < 16; ++file)
    store.write(std::to_string(file), random_bytes(2 * kMiB, 2 + file));
  EXPECT_EQ(store.history("file"), std::vector<Bytes>{old_version});
}

}  // namespace
}  // namespace ckptfs::test

// Crashes or fails a cycle of saving, packing, deleting and collecting at every change that it
// makes to the disk, and checks what a new owner then finds.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <algorithm>

#include "store/health.h"
#include "support/test_store.h"

namespace ckptfs::test {
namespace {

using Crash = SimulatedOs::Crash;
using FileSet = std::map<std::string, Bytes>;

bool looks_incomplete(TestStore& store, const std::string& path) {
  const ContentId content = store->attributes(store.ino(path)).content;
  return content == 0 || store.core().contents.open(content)->flaw() != Flaw::none;
}

// A file whose pages a failed sync has dropped refuses to be read, and has no bytes here.
FileSet files_in(TestStore& store, bool pages_dropped = false) {
  FileSet files;
  store->store().read().walk(kRootIno, [&](const auto& path, const Inode& inode) {
    if (S_ISREG(inode.mode)) files[path] = {};
  });
  for (auto& file : files) {
    const int error = errno_of([&] { file.second = store.read(file.first); });
    if (error == 0) continue;
    EXPECT_TRUE(error == EBADMSG && pages_dropped && looks_incomplete(store, file.first))
        << file.first << " cannot be read: " << error;
  }
  return files;
}

std::optional<Bytes> file_at(const FileSet& files, const std::string& path) {
  return files.contains(path) ? std::optional(files.at(path)) : std::nullopt;
}

// The workload, and what it has been promised so far.
class Cycle {
 public:
  explicit Cycle(SimulatedOs& disk) : disk_(disk) {}

  void run() {
    TestStore store(disk_);
    save(store, "step-1/model");
    pack(store);
    // As safetensors does it.
    save(store, "step-2/.tmp");
    rename(store, "step-2/.tmp", "step-2/model");
    save(store, "last.ckpt");
    pack(store);
    save(store, "last.ckpt");
    fsync(store, "last.ckpt");
    edit(store, "step-2/model");
    fsync(store, "step-2/model");
    save(store, "step-3/model");
    pack(store);
    remove(store, "step-1/model");
    remove(store, "step-2/model");
    step([](FileSet&) {}, [&] { store.collect(true); });
    durable_ = done_;
    save(store, "step-4/model");
    store.close();
  }

  // Each file must be as it was at some time since the last promise, or else say that it is not.
  void expect_promises_kept(TestStore& store, const FileSet& found, bool power_lost) const {
    const std::span possible = std::span(states_).subspan(power_lost ? durable_ : done_);
    FileSet every_path = found;
    every_path.insert(possible.front().begin(), possible.front().end());
    for (const auto& named : every_path) {
      const std::string& path = named.first;
      const auto is = [&](const std::optional<Bytes>& bytes) {
        return [&path, bytes](const FileSet& state) { return file_at(state, path) == bytes; };
      };
      if (std::ranges::any_of(possible, is(file_at(found, path)))) continue;
      const std::optional<Bytes> promised = file_at(possible.front(), path);
      ASSERT_FALSE(std::ranges::all_of(possible, is(promised))) << path << " changed by itself";
      ASSERT_TRUE(found.contains(path)) << path << " is lost";
      EXPECT_TRUE(looks_incomplete(store, path)) << path << " has wrong bytes";
      if (promised) {
        EXPECT_EQ(std::ranges::count(store.history(path), *promised), 1) << path;
      }
    }
  }

 private:
  void step(const std::function<void(FileSet&)>& effect, const std::function<void()>& action) {
    states_.push_back(states_.back());
    effect(states_.back());
    action();
    done_ = states_.size() - 1;
  }

  void save(TestStore& store, const std::string& path) {
    nudge(model_, 0.05, states_.size());
    const Bytes bytes = safetensors_bytes(model_);
    step([&](FileSet& files) { files[path] = bytes; },
         [&] {
           const auto file = store.open(path, O_RDWR | O_TRUNC);
           file->truncate(bytes.size());
           file->write(0, ByteView(bytes).first(3000));
           file->write(3000, ByteView(bytes).subspan(3000));
           file->flush();
         });
  }

  void edit(TestStore& store, const std::string& path) {
    step([&](FileSet& files) { std::ranges::copy(bytes_of("edit"), &files[path][2000]); },
         [&] {
           const auto file = store.open(path, O_RDWR);
           file->write(2000, bytes_of("edit"));
           file->flush();
         });
  }

  void rename(TestStore& store, const std::string& from, const std::string& to) {
    step([&](FileSet& files) { files[to] = files.extract(from).mapped(); },
         [&] { store.rename(from, to); });
  }

  void remove(TestStore& store, const std::string& path) {
    step([&](FileSet& files) { files.erase(path); }, [&] { store.remove(path); });
  }

  // Every other file is durable already wherever the workload calls this.
  void fsync(TestStore& store, const std::string& path) {
    store.open(path, O_RDONLY)->sync();
    durable_ = done_;
  }

  void pack(TestStore& store) {
    store->sync();
    durable_ = done_;
  }

  SimulatedOs& disk_;
  std::vector<NamedTensor> model_{random_weights("w", DType::bf16, {40, 50}, 1),
                                  random_weights("v", DType::f32, {600}, 2)};
  std::vector<FileSet> states_{{}};
  size_t done_ = 0;
  size_t durable_ = 0;
};

// The store must recover by itself, keep its promises, and then work as if nothing had happened.
void expect_recovery(SimulatedOs& disk, const Cycle& cycle, bool power_lost,
                     bool pages_dropped = false) {
  TestStore store(disk);
  const FileSet found = files_in(store, pages_dropped);
  cycle.expect_promises_kept(store, found, power_lost || pages_dropped);
  for (const auto& [path, bytes] : found) {
    if (pages_dropped && bytes.empty()) store.remove(path);
  }
  const FileSet recovered = files_in(store);
  store.collect(true);
  EXPECT_TRUE(store->store().verify(false, {}).is_sound());
  EXPECT_TRUE(files_in(store) == recovered);
  EXPECT_TRUE(disk.list(store.path() + "/staging").empty());
}

class CrashAtEveryChange : public testing::TestWithParam<Crash> {};

TEST_P(CrashAtEveryChange, KeepsWhatWasPromised) {
  SimulatedOs disk;
  Cycle cycle(disk);
  uint64_t changes = 0;
  disk.before_change = [&](const std::string& operation) {
    // Power loss leaves the same disk at every point between two syncs.
    const bool is_new_state = GetParam() != Crash::power_lost || operation.starts_with("sync");
    if (!is_new_state || HasFailure() || ++changes % kSweepStride != 0) return;
    SCOPED_TRACE(fmt::format("change {}: {}", changes, operation));
    const auto crashed = disk.after(GetParam(), changes + 10'000 * GTEST_FLAG_GET(random_seed));
    EXPECT_NO_THROW(expect_recovery(*crashed, cycle, GetParam() != Crash::process_killed));
  };
  cycle.run();
  EXPECT_GT(changes, 40);
  RecordProperty("crash_points", static_cast<int>(changes));
}

INSTANTIATE_TEST_SUITE_P(Crashes, CrashAtEveryChange,
                         testing::Values(Crash::process_killed, Crash::power_lost,
                                         Crash::power_lost_midway));

TEST(Crashes, AFailureAtAnyChangeLosesNothing) {
  for (uint64_t failing = 1; !HasFailure(); failing += kSweepStride) {
    SimulatedOs disk;
    Cycle cycle(disk);
    uint64_t changes = 0;
    std::string failed;
    disk.before_change = [&](const std::string& operation) {
      if (++changes != failing) return;
      failed = operation;
      fail(failing % 2 == 0 ? EIO : ENOSPC, "injected failure");
    };
    errno_of([&] { cycle.run(); });
    if (failed.empty()) {
      EXPECT_GT(failing, 100);
      RecordProperty("failure_points", static_cast<int>(failing));
      break;
    }
    SCOPED_TRACE(fmt::format("change {}: {}", failing, failed));
    const bool power_lost = failing % 4 < 2;
    const auto next = disk.after(power_lost ? Crash::power_lost : Crash::process_killed, failing);
    EXPECT_NO_THROW(expect_recovery(*next, cycle, power_lost, failed.starts_with("sync")));
  }
}

TEST(Crashes, AnIndexLostInAPowerCutIsRebuilt) {
  SimulatedOs disk;
  Cycle cycle(disk);
  uint64_t rebuilds = 0;
  const std::string store = TestStore::kSimulatedPath;
  disk.before_change = [&](const std::string& operation) {
    if (operation.starts_with("write " + store + "/index") || HasFailure()) return;
    SCOPED_TRACE(operation);
    const auto crashed = disk.after(Crash::power_lost_midway, rebuilds);
    if (!crashed->exists(store + "/journal")) return;
    ++rebuilds;
    crashed->remove(store + "/index.sqlite");
    EXPECT_FALSE(repair_unopened_store(store, *crashed).empty());
    EXPECT_NO_THROW(expect_recovery(*crashed, cycle, true));
  };
  cycle.run();
  EXPECT_GT(rebuilds, 40);
}

TEST(Crashes, AClosedFileBecomesDurableWithoutFsync) {
  SimulatedOs disk;
  TestStore store(disk);
  store.write("file", bytes_of("closed"));
  // What the durability thread does each second.
  store.core().contents.make_durable();
  store.core().index.sync();
  const auto crashed = disk.after(Crash::power_lost, 0);
  TestStore recovered(*crashed);
  EXPECT_EQ(text_of(recovered.read("file")), "closed");
  EXPECT_FALSE(looks_incomplete(recovered, "file"));
}

}  // namespace
}  // namespace ckptfs::test

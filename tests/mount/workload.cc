#include "workload.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <future>
#include <random>

#include "base/error.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "support/checkpoints.h"
#include "support/mount.h"

namespace ckptfs::test {
namespace {

constexpr size_t kStampBytes = sizeof(uint64_t);  // each version ends with its step
constexpr uint64_t kTagsKept = 2;
constexpr size_t kFaultingThreads = 4;
// In files. On a busy machine savers outrun the packer, and commands that wait for it take long.
constexpr size_t kLargestBacklog = 16;

Bytes first_version(uint64_t seed) {
  return safetensors_bytes({random_weights("bias", DType::f32, {5000}, seed),
                            random_weights("weight", DType::bf16, {100, 1001}, seed)});
}

void write_and_close(const std::string& path, int flags, ByteView bytes) {
  constexpr size_t kPiece = 40'000;
  const int fd = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0644);
  if (fd < 0) fail_errno("open", path);
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = write(fd, &bytes[done], std::min(kPiece, bytes.size() - done));
    if (count < 0) {
      const Descriptor abandoned(fd);
      fail_errno("write", path);
    }
    done += count;
  }
  if (close(fd) != 0) fail_errno("close", path);
}

// The kernel does the copying, so that a page that cannot be had gives EFAULT rather than SIGBUS.
Bytes read_through_faults(const std::string& path, size_t size) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) fail_errno("open", path);
  void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.get(), 0);
  if (start == MAP_FAILED) fail_errno("map", path);
  const std::shared_ptr<void> mapping(start, [size](void* mapped) { munmap(mapped, size); });
  const Descriptor copy(memfd_create("copy", MFD_CLOEXEC));
  const auto copy_part = [&](size_t part) {
    const size_t begin = size * part / kFaultingThreads;
    const size_t length = size * (part + 1) / kFaultingThreads - begin;
    const ssize_t count =
        pwrite(copy.get(), static_cast<char*>(start) + begin, length, static_cast<off_t>(begin));
    if (count != static_cast<ssize_t>(length)) fail(EIO, "a page of {} cannot be read", path);
  };
  std::vector<std::future<void>> parts(kFaultingThreads);
  for (size_t part = 0; part < parts.size(); ++part) {
    parts[part] = std::async(std::launch::async, copy_part, part);
  }
  for (std::future<void>& part : parts) part.get();
  return read_file(fmt::format("/proc/self/fd/{}", copy.get()));
}

}  // namespace

Saver::Saver(size_t number)
    : folder_(fmt::format("run-{}", number)), first_(first_version(number)) {}

Bytes Saver::version(uint64_t step) const {
  constexpr size_t kPastHeader = 1000;
  Bytes bytes = first_;
  std::mt19937_64 random(step);
  for (int i = 0; i < 2000; ++i) bytes[kPastHeader + random() % (bytes.size() - kPastHeader)] ^= 1;
  store(&bytes[bytes.size() - kStampBytes], step);
  return bytes;
}

bool Saver::is_version(ByteView bytes) const {
  return bytes.size() == first_.size() &&
         same_bytes(bytes, version(load<uint64_t>(&bytes[bytes.size() - kStampBytes])));
}

void Saver::write(const std::string& root, const std::string& path, Change how) {
  files_[path].change = how;
  write_and_close(join_path(root, path), how == Change::rewrite ? O_TRUNC : 0, version(step_));
  files_[path] = {step_};
}

void Saver::rename(const std::string& root, const std::string& from, const std::string& to) {
  files_[from].change = Change::remove;
  files_[to].change = Change::replace;
  if (::rename(join_path(root, from).c_str(), join_path(root, to).c_str()) != 0) {
    fail_errno("rename", from);
  }
  files_.erase(from);
  files_[to] = {step_};
}

void Saver::remove(const std::string& root, const std::string& path) {
  files_[path].change = Change::remove;
  Os::real().remove(join_path(root, path));
  files_.erase(path);
}

void Saver::save(const std::string& root) {
  ++step_;
  const auto tag = [&](uint64_t step) { return fmt::format("{}/step-{:09}", folder_, step); };
  const std::string draft = folder_ + "/draft";
  const std::string last = folder_ + "/last";
  Os::real().make_directory(join_path(root, folder_));
  Os::real().make_directory(join_path(root, tag(step_)));
  write(root, draft, Change::rewrite);
  rename(root, draft, tag(step_) + "/model.safetensors");

  const Change how = std::array{Change::rewrite, Change::edit, Change::replace}[step_ % 3];
  if (how == Change::replace || !files_.contains(last)) {
    write(root, draft, Change::rewrite);
    rename(root, draft, last);
  } else {
    write(root, last, how);
  }

  Words tags = names_in(join_path(root, folder_));
  std::erase(tags, "last");
  for (size_t i = 0; i + kTagsKept < tags.size(); ++i) {
    const std::string old = join_path(folder_, tags[i]);
    remove(root, old + "/model.safetensors");
    if (rmdir(join_path(root, old).c_str()) != 0) fail_errno("remove", old);
  }
}

bool Saver::allows(const Expected& expected, const std::optional<Bytes>& found) const {
  const auto before = expected.step ? std::optional(version(*expected.step)) : std::nullopt;
  if (found == before) return true;
  if (!found) return expected.change == Change::remove;
  const Bytes next = version(step_);
  if (expected.change == Change::replace) return *found == next;
  if (expected.change == Change::rewrite) return text_of(next).starts_with(text_of(*found));
  if (expected.change != Change::edit || !before || found->size() != next.size()) return false;
  // New bytes, and from some point on the old ones.
  const auto split = std::ranges::mismatch(*found, next).in1;
  return std::equal(split, found->end(), before->begin() + (split - found->begin()));
}

void Saver::check(const std::string& root) {
  namespace fs = std::filesystem;
  std::map<std::string, std::optional<Bytes>> found;
  fs::create_directory(join_path(root, folder_));
  for (const auto& entry : fs::recursive_directory_iterator(join_path(root, folder_))) {
    if (entry.is_directory()) continue;
    const std::string path = entry.path().lexically_relative(root);
    EXPECT_TRUE(files_.contains(path)) << path << " was removed and has come back";
    found[path] = read_file(entry.path());
  }
  for (const auto& [path, expected] : std::map(files_)) {
    EXPECT_TRUE(allows(expected, found[path]))
        << path << " should hold step " << expected.step.value_or(0) << " or, by change "
        << static_cast<int>(expected.change) << ", step " << step_ << "; it has "
        << found[path].value_or(Bytes()).size() << " bytes";
    if (expected.change != Change::none) remove(root, path);
  }
}

Workload::Workload(const std::string& store, const std::string& mount_point,
                   std::vector<Saver>& savers)
    : top_(open(mount_point.c_str(), O_PATH | O_CLOEXEC)),
      root_(fmt::format("/proc/self/fd/{}", top_.get())) {
  for (Saver& saver : savers) {
    repeat([this, &saver, staging = store + "/staging"] {
      if (names_in(staging).size() > kLargestBacklog) return;
      saver.save(root_);
      ++saves_;
    });
  }
  for (const bool mapped : {false, true, false, true}) {
    repeat([this, &savers, mapped, turn = threads_.size()]() mutable {
      read_tags(savers[turn++ % savers.size()], mapped);
    });
  }
}

Workload::~Workload() {
  for (std::jthread& thread : threads_) thread.request_stop();
}

void Workload::repeat(std::function<void()> work) {
  threads_.emplace_back([this, work = std::move(work)](const std::stop_token& stop) {
    lower_thread_priority();  // to the packer's, which would otherwise get next to no CPU
    try {
      while (!stop.stop_requested()) {
        work();
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
      }
    } catch (const std::exception& error) {
      EXPECT_TRUE(errors_expected_) << error.what();
    }
  });
}

void Workload::read_tags(const Saver& saver, bool mapped) {
  try {
    const std::string folder = join_path(root_, saver.folder());
    for (const std::string& tag : names_in(folder)) {
      if (!tag.starts_with("step-")) continue;
      const std::string path = fmt::format("{}/{}/model.safetensors", folder, tag);
      const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
      if (!file) fail_errno("open", path);
      // Otherwise the kernel's cache would answer.
      posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
      const Bytes bytes =
          mapped ? read_through_faults(path, saver.version(0).size()) : read_file(path);
      EXPECT_TRUE(saver.is_version(bytes)) << path << " has wrong bytes";
      ++(mapped ? mappings_ : reads_);
    }
  } catch (const Error& error) {
    if (error.code() != ENOENT) throw;  // not yet saved, or rotated away
  }
}

std::vector<Saver> make_savers(size_t count) {
  std::vector<Saver> savers;
  savers.reserve(count);
  for (size_t number = 0; number < count; ++number) savers.emplace_back(number);
  return savers;
}

}  // namespace ckptfs::test

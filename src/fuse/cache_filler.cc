#include "fuse/cache_filler.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.h"

namespace ckptfs {
namespace {

constexpr uint64_t kShortestFilledRun = 4 * kMiB;
// A reader that stops, as at the end of one tensor, has had this share of its run filled in vain.
constexpr uint64_t kRunPerFilledByte = 4;
constexpr uint64_t kLongestFill = 32 * kMiB;
// The kernel's own requests overtake one another by about this much.
constexpr uint64_t kFillTolerance = 2 * kMiB;
// Each request in flight holds one of the threads that serve the mount.
constexpr uint64_t kStepsInFlight = 8;
constexpr std::chrono::milliseconds kCancelPatience{200};
// From Linux 5.9, which the installed headers may predate.
constexpr long kCloseRangeCall = 436;
constexpr unsigned kCloseRangeUnshare = 1U << 1;

}  // namespace

void CacheFiller::start(std::string mount_point, uint64_t step) {
  mount_point_ = std::move(mount_point);
  step_ = step;
  thread_ = std::thread([this] { work(); });
}

void CacheFiller::stop() {
  Lock lock(mutex_);
  is_stopping_ = is_cancelled_ = true;
  changed_.notify_all();
  lock.unlock();
  if (thread_.joinable()) thread_.join();
}

bool CacheFiller::may_fill(uint64_t file_size) {
  return file_size > kShortestFilledRun;
}

// What has been filled gives no requests, so the reader is next heard of where that ends.
Range CacheFiller::range_to_fill(Progress& progress, Range read) {
  const Lock lock(mutex_);
  Range& run = progress.run;
  if (read.end + kFillTolerance < run.end ||
      read.begin > std::max(run.end, progress.filled_to) + kFillTolerance) {
    run = read;
    progress.filled_to = 0;
  }
  run.end = std::max(run.end, read.end);
  const uint64_t ahead = std::min(kLongestFill, run.size() / kRunPerFilledByte);
  if (progress.is_unsuited || run.size() < kShortestFilledRun ||
      progress.filled_to > run.end + ahead / 2) {
    return {};
  }
  const uint64_t begin = std::max(run.end, progress.filled_to);
  progress.filled_to = run.end + ahead;
  return {begin, progress.filled_to};
}

void CacheFiller::note_read(Tree& tree, Ino ino, const std::shared_ptr<Handle>& reader,
                            Progress& progress, Range read) {
  if (thread_id_ == 0 || Tree::is_virtual(ino)) return;
  Range range = range_to_fill(progress, read);
  if (range.size() == 0) return;
  // One that is not packed may have to wait for a remote, and others would wait behind it.
  const std::shared_ptr<const FileView> view = tree.view(ino);
  const auto path = view->manifest() ? tree.store().read().path_of(ino) : std::nullopt;
  range.end = std::min(range.end, view->size());
  const Lock lock(mutex_);
  progress.is_unsuited = !path;
  if (!path || range.begin >= range.end) return;
  jobs_.push_back({reader.get(), reader, ino, join_path(mount_point_, *path), range});
  changed_.notify_all();
}

std::shared_ptr<Handle> CacheFiller::reader_behind(pid_t opener, Ino ino) {
  if (opener == 0 || opener != thread_id_) return nullptr;
  const Lock lock(mutex_);
  return running_ && running_->ino == ino ? running_->reader.lock() : nullptr;
}

void CacheFiller::cancel(const Handle* reader) {
  const auto is_meant = [&](const Job& job) { return reader == nullptr || job.key == reader; };
  const auto deadline = Condition::Clock::now() + kCancelPatience;
  Lock lock(mutex_);
  std::erase_if(jobs_, is_meant);
  if (running_ && is_meant(*running_)) is_cancelled_ = true;
  while (running_ && is_cancelled_ && is_meant(*running_) && changed_.wait_until(lock, deadline)) {
  }
}

void CacheFiller::work() {
  // The standard streams go too, or whoever reads the output of `ckptfs mount` would wait for ever.
  if (syscall(kCloseRangeCall, 0, ~0U, kCloseRangeUnshare) != 0) return;
  thread_id_ = static_cast<pid_t>(syscall(SYS_gettid));
  Lock lock(mutex_);
  while (!is_stopping_) {
    if (jobs_.empty()) {
      changed_.wait(lock);
      continue;
    }
    const Job job = std::move(jobs_.front());
    jobs_.pop_front();
    running_ = job;
    is_cancelled_ = false;
    lock.unlock();
    fill(job.path, job.range);
    lock.lock();
    running_.reset();
    changed_.notify_all();
  }
  thread_id_ = 0;
}

// Raw calls, since sanitizers would take these descriptors for the other threads'.
void CacheFiller::fill(const std::string& path, Range range) const {
  const auto file = static_cast<int>(
      syscall(SYS_openat, AT_FDCWD, path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY));
  if (file < 0) return;
  posix_fadvise(file, 0, 0, POSIX_FADV_SEQUENTIAL);  // It doubles what one call may ask for.
  const uint64_t lag = kStepsInFlight * step_;
  for (uint64_t offset = range.begin; offset < range.end && !is_cancelled_; offset += step_) {
    posix_fadvise(file, static_cast<off_t>(offset),
                  static_cast<off_t>(std::min(step_, range.end - offset)), POSIX_FADV_WILLNEED);
    char byte = 0;
    if (offset >= range.begin + lag && syscall(SYS_pread64, file, &byte, 1, offset - lag) != 1)
      break;
  }
  syscall(SYS_close, file);
}

}  // namespace ckptfs

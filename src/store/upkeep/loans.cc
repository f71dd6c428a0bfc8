#include "store/upkeep/loans.h"

#include <algorithm>

namespace ckptfs {
namespace {

constexpr Time kBusyPause = kSecond / 100;
constexpr Time kIdlePause = kSecond / 4;
constexpr Time kLongestPause = 3600 * kSecond;
constexpr Time kBusyFor = kSecond;
// No writer takes this much between two looks.
constexpr uint64_t kAmpleRoom = 16 * kGiB;
// Room is made for what writers would add in this many times kCountingPeriod.
constexpr Time kCountingPeriod = kSecond / 10;
constexpr uint64_t kPeriodsAhead = 20;

}  // namespace

Loans::Loans(Core& core, FreeSpace& free_space, ErrorList& errors,
             std::function<void(uint64_t)> note_written)
    : core_(core),
      free_space_(free_space),
      errors_(errors),
      note_written_(std::move(note_written)) {
  if (core.options.read_only || !core.options.background) return;
  watching_.start(kLongestPause, [this] { return step(); });
}

void Loans::stop() {
  watching_.stop();
  settle();
}

bool Loans::has_room_for_another() {
  if (largest_file_ == 0) {
    largest_file_ = std::max<uint64_t>(1, content_table::largest_size(*core_.index.read()));
  }
  const DiskSpace space = core_.space();
  const uint64_t files = watched_.lock()->size() + 2;  // The second is room to pack in.
  const uint64_t for_writers =
      std::max(std::min(space.total / 2, kAmpleRoom), files * largest_file_);
  return space.available >=
         disk_reserve(space) + for_writers + content_table::closed_staged_size(*core_.index.read());
}

void Loans::watch(std::shared_ptr<OpenFile> file, std::function<void()> on_news) {
  watched_.lock()->push_back({std::move(file), std::move(on_news)});
  last_busy_ = core_.os().now();
  errors_.attempt("holding the disk's reserve", [&] { hold_reserve(true); });
  watching_.wake();
}

void Loans::settle() {
  const std::vector<Watched> files = *watched_.lock();
  for (const Watched& one : files) {
    errors_.attempt("finishing a file", [&] { one.file->settle(); });
  }
}

bool Loans::is_disk_full() const {
  return is_full(core_.space());
}

// Packing and collection get it back while the writers rest.
void Loans::hold_reserve(bool is_busy) {
  const DiskSpace space = core_.space();
  const uint64_t size = disk_reserve(space);
  const auto held = reserve_.lock();
  if (watched_.lock()->empty() || (!is_busy && space.available < size)) {
    held->reset();
  } else if (!*held && is_busy && space.available < kAmpleRoom) {
    *held = core_.folder.scratch_file();
    (*held)->reserve(0, std::min(size, space.available));
  }
}

Time Loans::step() {
  uint64_t written = 0;
  const std::vector<Watched> files = *watched_.lock();
  for (const Watched& one : files) {
    errors_.attempt("finishing a file", [&] {
      const OpenFile::LoanNews news = one.file->take_news();
      written += news.written;
      largest_file_ = std::max(largest_file_.load(), news.size);
      if (news.has_turned) one.on_news();
      if (!news.is_over) return;
      const auto watched = watched_.lock();
      watched->erase(std::ranges::find(*watched, one.file, &Watched::file));
    });
  }
  const Time now = core_.os().now();
  if (written > 0) last_busy_ = now;
  const bool is_busy = std::abs(now - last_busy_) < kBusyFor;
  errors_.attempt("holding the disk's reserve", [&] { hold_reserve(is_busy); });
  note_written_(written);
  counted_bytes_ += written;
  if (std::abs(now - counted_since_) >= kCountingPeriod) {
    const uint64_t coming = std::min(kPeriodsAhead * counted_bytes_, core_.space().total / 4);
    if (written > 0) errors_.attempt("making room", [&] { free_space_.prepare_for(coming); });
    counted_since_ = now;
    counted_bytes_ = 0;
  }
  if (files.empty()) return kLongestPause;
  return is_busy ? kBusyPause : kIdlePause;
}

}  // namespace ckptfs

#include "cli/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>

#include "base/error.h"
#include "base/text.h"

namespace ckptfs::cli {
namespace {

constexpr std::chrono::milliseconds kRedrawInterval{200};
constexpr unsigned kAssumedColumns = 80;
constexpr size_t kBarWidth = 20;
constexpr const char* kEraseLine = "\r\x1b[K";

std::atomic<int> pending_signal = 0;
std::atomic<bool> progress_showing = false;

void erase_progress() {
  if (progress_showing.exchange(false)) std::fputs(kEraseLine, stderr);
}

void throw_if_signalled() {
  if (pending_signal != 0) fail(ECANCELED, "interrupted");
}

std::string progress_line(std::string_view label, uint64_t done, uint64_t total) {
  const double share = std::min(1.0, static_cast<double>(done) / static_cast<double>(total));
  const std::string bar(static_cast<size_t>(share * kBarWidth), '#');
  return fmt::format("{} [{:<{}}] {:3.0f}% of {}", printable(label), bar, kBarWidth, share * 100,
                     format_size(total));
}

}  // namespace

// Work that is over before the first redraw shows nothing.
Console::Console()
    : progress_columns_(terminal_columns(STDERR_FILENO)),
      next_draw_(std::chrono::steady_clock::now() + kRedrawInterval) {}

Console::~Console() {
  erase_progress();
}

void Console::line(std::string_view text) {
  throw_if_signalled();
  erase_progress();
  if (std::puts(printable(text).c_str()) < 0 || std::fflush(stdout) != 0) {
    fail_errno("write to", "standard output");
  }
}

void Console::note(std::string_view text) {
  throw_if_signalled();
  print_error(text);
}

void print_error(std::string_view text) noexcept {
  erase_progress();
  std::fprintf(stderr, "ckptfs: %s\n", printable(text).c_str());
}

void Console::progress(std::string_view label, uint64_t done_bytes, uint64_t total_bytes) {
  throw_if_signalled();
  const auto now = std::chrono::steady_clock::now();
  if (progress_columns_ == 0 || total_bytes == 0 || now < next_draw_) return;
  next_draw_ = now + kRedrawInterval;
  const std::string text = progress_line(label, done_bytes, total_bytes);
  std::fprintf(stderr, "%s%s", kEraseLine, text.substr(0, progress_columns_ - 1).c_str());
  progress_showing = true;
}

unsigned terminal_columns(int fd) {
  winsize size{};
  if (ioctl(fd, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col != 0 ? size.ws_col : kAssumedColumns;
}

void cancel_on_signals() {
  struct sigaction cancel{};
  cancel.sa_handler = [](int number) { pending_signal = number; };
  cancel.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
    struct sigaction before{};
    sigaction(number, nullptr, &before);
    if (before.sa_handler != SIG_IGN) sigaction(number, &cancel, nullptr);  // as under nohup
  }
}

void die_of_pending_signal() {
  if (pending_signal != 0) std::raise(pending_signal);
}

}  // namespace ckptfs::cli

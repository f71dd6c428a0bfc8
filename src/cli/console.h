#pragma once

#include <chrono>

#include "daemon/output.h"

namespace ckptfs::cli {

// This process's standard output and standard error.
class Console final : public daemon::Output {
 public:
  Console();
  ~Console() override;

  void line(std::string_view text) override;
  void note(std::string_view text) override;
  void progress(std::string_view label, uint64_t done_bytes, uint64_t total_bytes) override;

 private:
  const unsigned progress_columns_;
  std::chrono::steady_clock::time_point next_draw_;
};

// As Console::note(), but it is thread-safe and works after Ctrl-C.
void print_error(std::string_view text) noexcept;

// 0 if `fd` is no terminal.
unsigned terminal_columns(int fd);

// Makes Ctrl-C, SIGTERM and SIGHUP cancel the command at its next output, so that it can clean up.
// A second signal kills at once.
void cancel_on_signals();
// If one of them came, dies of it, which is what stops a calling shell script.
void die_of_pending_signal();

}  // namespace ckptfs::cli

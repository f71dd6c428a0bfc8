#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "store/status.h"

namespace ckptfs::daemon {

// Where a command's words go: the user's terminal, directly or through the control socket. Control
// characters are escaped on the way. Any call throws ECANCELED once the user has given up, so long
// work must report progress. One call at a time, from any thread.
class Output {
 public:
  virtual ~Output() = default;

  // A line of the result, on standard output.
  virtual void line(std::string_view text) = 0;
  // A remark or warning, on standard error.
  virtual void note(std::string_view text) = 0;
  // Shown only on a terminal, and cheap enough to call for every block. It never waits for a
  // client, so it may be called with the store's locks held.
  virtual void progress(std::string_view label, uint64_t done_bytes, uint64_t total_bytes) = 0;

  void notes(const std::vector<std::string>& texts) {
    for (const std::string& text : texts) note(text);
  }

  // The results of these two must not outlive this object.
  std::function<Progress(const std::string&)> progress_by_stage() {
    return [this](const std::string& stage) { return progress_as(stage); };
  }
  Progress progress_as(std::string label) {
    return [this, label = std::move(label)](uint64_t done, uint64_t total) {
      progress(label, done, total);
    };
  }
};

}  // namespace ckptfs::daemon

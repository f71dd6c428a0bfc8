#pragma once

#include <condition_variable>

#include "remote/push.h"

namespace ckptfs::remote {

struct MirrorStatus {
  std::string url;
  bool pushes = false;
  std::vector<Unpushed> unpushed;
  std::vector<Conflict> conflicts;
  std::vector<std::string> errors;  // while their cause lasts
  uint64_t fetched_bytes = 0;
  uint64_t sent_bytes = 0;
};

// Keeps a mounted tree in step with a remote: its names appear here, and with `pushes` finished
// tags go there. Failures are logged and tried again. Thread-safe. It must not outlive its tree.
class Mirror {
 public:
  // What is held while the names at some paths change, so that the kernel can be told.
  using Announce = std::function<std::shared_ptr<void>(const std::vector<std::string>& paths)>;

  // Brings in the remote's names. It throws if that fails, unless the remote is out of reach and
  // the store has met it before: a job must not start from nothing because of an outage.
  Mirror(Tree& tree, const std::string& url, bool pushes);
  Mirror(const Mirror&) = delete;
  Mirror& operator=(const Mirror&) = delete;
  ~Mirror();

  // Starts the background work. Call it once.
  void start(Announce announce);
  // Cancels that work, and all reads of the remote, for good.
  void stop();

  const std::string& url() const { return remote_.url(); }
  bool pushes() const { return pushes_; }
  // Pushes what is finished now, whether or not it has been left alone for long enough.
  PushReport flush(const Progress& progress);
  // It asks the remote nothing, but for small parts of files that are only there.
  MirrorStatus status();

 private:
  // Runs `work` again and again, less often while it fails.
  void repeat(const std::string& activity, Time period, const std::function<void()>& work);
  void note_errors(const std::string& activity, std::vector<std::string> messages);
  void follow();
  void push_settled();
  // Returns whether it left some for later.
  bool keep_settled(std::vector<OutgoingTag>& tags);

  Tree& tree_;
  Remote& remote_;
  const bool pushes_;
  Announce announce_;
  std::shared_ptr<const Catalog> followed_;                     // for the following thread only
  std::pair<uint64_t, std::shared_ptr<const Catalog>> pushed_;  // for the pushing thread only

  std::mutex mutex_;
  std::condition_variable stopping_;
  bool is_stopping_ = false;
  std::map<std::string, std::vector<std::string>> errors_;  // by activity
  std::vector<Conflict> conflicts_;
  std::vector<std::jthread> threads_;
};

}  // namespace ckptfs::remote

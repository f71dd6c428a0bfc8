#pragma once

#include "base/background.h"
#include "remote/sync/incoming.h"
#include "remote/sync/push.h"
#include "remote/sync/schedule.h"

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

// Keeps a mounted tree in step with a remote: other nodes' changes appear here, and with `pushes`
// this tree's go there. Failures are logged and tried again. Thread-safe. It must not outlive its
// tree.
class Mirror {
 public:
  // Brings in the remote's names. It throws if that fails, unless the remote is out of reach and
  // the store has met it before: a job must not start from nothing because of an outage.
  Mirror(Tree& tree, const std::string& url, bool pushes);
  Mirror(const Mirror&) = delete;
  Mirror& operator=(const Mirror&) = delete;
  ~Mirror();

  // Starts the background work. Call it once. `before_push` runs each time before that work
  // chooses what to upload.
  void start(const std::function<void()>& before_push = [] {});
  // Cancels that work, and all reads of the remote, for good.
  void stop();

  const std::string& url() const { return remote_.url(); }
  bool pushes() const { return pushes_; }
  bool has_created_remote() const { return has_created_remote_; }
  // The remote's log as last listed; null if it has not been reached yet.
  std::shared_ptr<const Catalog> catalog() { return log_.catalog(); }

  // Lists the remote and brings in its changes now. Throws if it cannot be reached.
  void follow();
  // Has the next follow() look at every path, since a pull has changed some.
  void recheck() { must_recheck_ = true; }
  // Pushes every change now, whether or not it has been left alone for long enough.
  PushReport flush(const Progress& progress);
  // It asks the remote nothing.
  MirrorStatus status();

 private:
  void repeat(RepeatingTask& task, const std::string& activity, Time period,
              const std::function<void()>& work);
  std::optional<uint64_t> known_id() const;
  void connect();
  std::shared_ptr<const Merged> merge();
  void push_due();

  Tree& tree_;
  Remote& remote_;
  Log log_;
  const bool pushes_;
  bool has_created_remote_ = false;
  std::atomic<uint64_t> id_ = 0;  // of the remote; 0 until it has been reached

  // Guarded by Remotes::change_names_alone().
  std::shared_ptr<const Merged> followed_;
  Paths waiting_;

  // For the pushing thread only.
  Schedule schedule_;
  std::shared_ptr<const Merged> unpushed_;

  std::atomic<bool> has_changes_to_push_ = true;
  std::atomic<bool> has_changes_to_follow_ = false;
  std::atomic<bool> must_recheck_ = false;
  ErrorList errors_;
  Guarded<std::vector<Unpushed>> failed_;
  ChangeFeed::Subscription subscription_;
  RepeatingTask following_;
  RepeatingTask pushing_;
};

}  // namespace ckptfs::remote

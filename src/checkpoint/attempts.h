#pragma once

// Keeps the files of two attempts at one save from passing as one checkpoint.
//
// A job dies with half of a tag's shards saved. Its successor reaches the same step, saves the
// other half, and dies too. Every shard is there, yet they do not belong together. So a node
// remembers the tags that were unfinished when it mounted or ran `latest`, and the time. If it then
// saves into one, it writes that time on the tag's folder, where every node sees it, and TagFiles
// leaves out the state that is older. No file is removed.

#include <atomic>
#include <future>
#include <map>
#include <set>

#include "base/background.h"
#include "vfs/tree.h"

namespace ckptfs::checkpoint {

// Nanoseconds since 1970, in decimal.
inline constexpr std::string_view kAttemptAttribute = "user.ckptfs.attempt";

// When the attempt began that last saved into the tag; 0 if it has seen only one.
Time attempt_start(Tree& tree, Ino tag);

// Thread-safe. It must not outlive its tree.
class Attempts {
 public:
  explicit Attempts(Tree& tree);
  Attempts(const Attempts&) = delete;
  Attempts& operator=(const Attempts&) = delete;
  ~Attempts();

  // Notes the unfinished ones among the tags that were written last. It waits only a few seconds,
  // and then goes on in the background. Call it once.
  void note_recent_tags();
  // These tags, newest first, were unfinished at `time`.
  void note_unfinished(const std::vector<Ino>& tags, Time time);
  void note_finished(Ino tag);

  // Marks the noted tags that this node has since saved into. That also happens by itself, a moment
  // after each change. Failures are logged and tried again.
  void mark_now();

 private:
  struct Unfinished {
    Time noted = 0;
    // This node had been saving into it, and may merely be going on with that save.
    bool is_own = false;
    std::set<std::string> closed_files;
  };

  void for_each_local_state(Ino tag, Time since,
                            const std::function<void(const std::string&)>& visit);
  Unfinished look_at(Ino tag, Time time);
  bool mark_if_saved_again(Ino tag, const Unfinished& before);

  Tree& tree_;
  const Time started_;
  Mutex mutex_;
  std::map<Ino, Unfinished> unfinished_ GUARDED_BY(mutex_);
  std::atomic<bool> has_unfinished_ = false;
  ErrorList errors_;
  RepeatingTask marking_;
  ChangeFeed::Subscription subscription_;
  std::future<void> noting_;
};

}  // namespace ckptfs::checkpoint

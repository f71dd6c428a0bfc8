#pragma once

#include <chrono>
#include <map>
#include <set>

#include "ops/host/name_notices.h"
#include "ops/host/watched_copy.h"

namespace ckptfs::ops {

class PlainFolder;

// Imports the checkpoints that a trainer finishes in a folder of this machine, which it never
// changes. It remembers nothing but what is in the tree, so it can be stopped and started at any
// time. For one thread. It must not outlive its tree.
class Watcher {
 public:
  struct Reports {
    std::function<void(const std::string& path, uint64_t bytes)> taken;  // by its path in the tree
    std::function<void(const std::string& text)> remark;
  };

  // `folder` is absolute and need not exist yet. What it holds goes below `destination`.
  Watcher(Tree& tree, std::string folder, std::string destination, Reports reports);

  // Imports what has been finished since the last look. What fails is reported, and tried again.
  void look();
  // Waits for the saves that may be finished, imports them, and reports the others. False if a
  // finished one could not be imported.
  bool finish();

 private:
  using Clock = std::chrono::steady_clock;

  // A tag, or a file or link beside the tags. Loose files that are saved together, as model.pt and
  // optimizer.pt are, make one item, which has the path of the first that holds weights.
  struct Item {
    Stamps stamps;
    Clock::time_point changed;
    // From then to the last listing that found the same stamps. Time in which this thread was held
    // up does not show that the trainer paused.
    Clock::duration quiet{};
    Clock::time_point not_before;  // after a failure
    bool is_tag = false;
    bool is_taken = false;
    bool was_ever_taken = false;
    bool has_lost_files = false;  // it may be half way through a deletion
    bool is_half_new = false;     // it may be half way through an overwrite
    bool is_noted = false;        // in `rewritten_`, with these stamps
    bool is_set_aside = false;
    std::string obstacle;  // why it was not taken when it was last judged
    bool has_failed = false;
  };

  void list(const std::string& below, Stamps& stamps);
  bool has_changed_since_listing(const std::string& path, const Item& item);
  void note_rewritten(const std::string& path, Item& item);
  bool has_come_round(const std::string& path, const Stamps& stamps) const;
  void update_items(const Stamps& stamps, PlainFolder& listed);
  void update_item(const std::string& path, bool is_tag, Stamps stamps, PlainFolder& listed);
  void see_to_gone(const Stamps& stamps);
  static bool is_rotated(const std::string& path, const Item& gone);
  bool has_successor(const std::string& path, const Item& gone) const;
  std::vector<std::string> judge(PlainFolder& listed);
  bool has_settled(const std::string& path, const Item& item, bool has_end_marker) const;
  std::string why_being_written(const Item& item) const;
  std::string why_flawed(const Item& item, Tree& plain) const;
  bool points_ahead(const std::string& path, const Item& item) const;
  void set_aside(const std::string& path, Item& item);
  void attempt(const std::string& path, Item& item);
  bool is_pending(const Item& item) const;

  const std::string folder_;
  WatchedCopy copy_;
  const Reports reports_;
  NameNotices notices_;
  Stamps last_stamps_;
  Clock::time_point listed_at_;
  std::map<std::string, Item> items_;
  // Of each half new item, the times of the whole versions of each file that were newer than the
  // tree's. It outlasts an item that the trainer deletes before each save.
  std::map<std::string, std::map<std::string, std::set<Time>>> rewritten_;
  std::set<std::string> noticed_;  // names of tags that no look has found yet
  std::string last_failure_;
};

}  // namespace ckptfs::ops

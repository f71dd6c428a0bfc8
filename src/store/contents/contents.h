#pragma once

#include <deque>

#include "store/contents/content.h"

namespace ckptfs {

// The index's `contents` table, and the one Content object of each row that is in use. Holding
// that object keeps the row from being collected. Thread-safe.
class Contents {
 public:
  explicit Contents(const Content::Services& services);

  // Settles what a crash left behind. Call it once, before anything is written.
  void recover();

  // Something must refer to the content meanwhile, or it may be collected first.
  std::shared_ptr<Content> open(ContentId id);
  // Null unless the content is in use.
  std::shared_ptr<Content> find_held(ContentId id);
  // Adds the row of a new staged content that shows all of `parent`, if any, and seals the parent.
  static ContentId insert(Db& db, Content* parent);
  // `reference` is for RemoteFiles::open().
  static ContentId insert_remote(Db& db, uint64_t size, ByteView reference);

  // The staged contents, oldest first.
  std::vector<ContentId> staged() const;
  // Syncs closed staging files, and those that have been open for long.
  void make_durable();
  // Keeps a content whose state could not be recorded, until make_durable() has done so.
  void hold_until_durable(std::shared_ptr<Content> content);
  // Removes staging files that no staged content owns.
  void remove_stray_files();

  // A trainer that resumes reads the checkpoint that its next save is nearest to.
  void note_read(ContentId id);
  std::vector<ContentId> recently_read();

 private:
  // Loading locks one slot, so that it is done once and holds up no other file.
  struct Slot {
    std::mutex mutex;
    std::weak_ptr<Content> content;
  };

  std::shared_ptr<Slot> slot(ContentId id);
  std::shared_ptr<Content> load(ContentId id);
  bool survived_restart(ContentId id, const Overlay& overlay) const;

  const Content::Services services_;
  bool machine_restarted_;  // and what was not durable has not been looked at yet
  // A content up to this one that is recorded as being written lost its writer to a crash.
  const ContentId last_inherited_;

  std::mutex mutex_;
  std::unordered_map<ContentId, std::shared_ptr<Slot>> slots_;
  size_t sweep_at_ = 0;
  std::vector<std::shared_ptr<Content>> unrecorded_;
  std::deque<ContentId> recently_read_;
};

}  // namespace ckptfs

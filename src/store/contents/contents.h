#pragma once

#include <deque>

#include "store/contents/content.h"

namespace ckptfs {

// What packing a staged content will have to store: its own writes, and what it shows of a parent
// that is only on a remote.
uint64_t unpacked_bytes(const IndexView& index, const Overlay& overlay, ContentId parent);

// The index's `contents` table, and the one Content object of each row that is in use. Holding
// that object keeps the row from being collected. Thread-safe.
class Contents {
 public:
  // It borrows the core, whose folder and index must be open.
  explicit Contents(Core& core);

  // Settles what a crash left behind. Call it once, before anything is written.
  void recover();

  // Something must refer to the content meanwhile, or it may be collected first.
  std::shared_ptr<Content> open(ContentId id);
  // Null unless the content is in use.
  std::shared_ptr<Content> find_held(ContentId id);
  // Each of these adds the row of a staged content and seals its parent.
  // An open one that shows all of `parent`, if any.
  static ContentId insert_edit(Db& db, Content* parent);
  // The first `size` bytes of `whole`. An open one is a copy under way, which inherit() extends.
  static ContentId insert_prefix(Db& db, Content& whole, uint64_t size, bool is_open);
  // A sealed and closed content with the bytes that `source` has now, for another inode to refer
  // to. That is `source` itself unless it is remote or being written. In that last case the new one
  // has the flaw `midway`.
  static ContentId share(Db& db, Content& source, Flaw midway);

  // A sealed and closed content with the bytes that a lent one has now. Only the result keeps it.
  std::shared_ptr<Content> copy_lent(const StagedContent& lent, bool is_interrupted);

  // The staged contents, oldest first.
  std::vector<ContentId> staged() const;
  // The unpacked_bytes() of those that are closed.
  uint64_t backlog() const;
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
    Mutex loading;
    std::weak_ptr<Content> content;  // guarded by mutex_, which is taken second
  };

  std::shared_ptr<Slot> slot(ContentId id);
  std::shared_ptr<Content> load(ContentId id);
  void settle_crash(ContentId id, content_table::StagedRow& row) const;
  void settle_loan(ContentId id, content_table::StagedRow& row) const;
  bool survived_restart(ContentId id, const Overlay& overlay) const;

  Core& core_;
  bool machine_restarted_;  // and what was not durable has not been looked at yet
  // A content up to this one that is recorded as being written lost its writer to a crash.
  const ContentId last_inherited_;

  Mutex mutex_;
  std::unordered_map<ContentId, std::shared_ptr<Slot>> slots_ GUARDED_BY(mutex_);
  size_t sweep_at_ GUARDED_BY(mutex_) = 0;
  std::vector<std::shared_ptr<Content>> unrecorded_ GUARDED_BY(mutex_);
  std::deque<ContentId> recently_read_ GUARDED_BY(mutex_);
};

}  // namespace ckptfs

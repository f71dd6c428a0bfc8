#pragma once

#include "base/error.h"
#include "base/mutex.h"
#include "store/store.h"
#include "store/write_queue.h"

namespace ckptfs {

class Content;
struct Core;
class Upkeep;

// What all handles of one stored file share: its present content, and a modification time that
// is not yet in the index. It retains its inode. Thread-safe; its lock is taken before the index's.
// It announces nothing, so outside the store only the tree may use it.
//
// A new file can be *lent*: the kernel then reads and writes its staging file for every handle,
// until no handle or mapping is left. Meanwhile that file is the truth, and whoever needs its bytes
// to hold still gets a copy. So does the inode itself, if readers stay after the last writer.
class OpenFile : public std::enable_shared_from_this<OpenFile> {
 public:
  // One handle's changes. What the first of them finds is the version to keep.
  struct Writer {
    bool has_written = false;
    bool has_failed = false;
    std::atomic<bool> has_lost_write = false;  // and has not been told
  };
  // A handle that the kernel is about to get.
  struct KernelUse {
    bool reads = false;
    bool writes = false;
    bool appends = false;
    bool wants_loan = false;
    bool is_arriving = true;  // its open() may not have reached the staging file yet
  };
  enum class LoanState : uint8_t { none, written, read };
  struct LoanNews {
    uint64_t written = 0;
    uint64_t size = 0;
    bool has_turned = false;  // it has been finished, or opened for writing again
    bool is_over = false;
  };

  OpenFile(Store& store, Ino ino);
  ~OpenFile();

  // Null while the file is empty.
  std::shared_ptr<const FileView> view();
  // A trainer that resumes reads the checkpoint that its next save is nearest to.
  void note_read();
  Inode attributes();
  // Applies `edit` to the inode's up-to-date attributes, and stores them.
  Inode edit(const std::function<void(Inode&)>& edit);
  // Returns whether the index has changed. It may call `acknowledge` early, once the bytes have
  // room. All other calls then wait for them, and a failure is left for the next write(), for
  // flush() and for sync() to report.
  bool write(Writer& writer, uint64_t offset, ByteView bytes,
             const std::function<void()>& acknowledge);
  // See Handle::borrow().
  std::shared_ptr<const FileView> borrow(Writer& writer, const std::shared_ptr<File>& source);
  // Has the next flush() record the file as interrupted.
  void mark_interrupted();
  // Takes `range` of `from` for its own bytes at the same place, without copying them. That works
  // for a start of `from` that covers this file, and then for each next part. Returns how many
  // bytes it took, or 0 if they have to be copied.
  uint64_t share(Writer& writer, OpenFile& from, Range range);
  // Returns whether a writer was at work, whose close is yet to come.
  bool truncate(Writer& writer, uint64_t size);
  // Records the changes so far as closed, and returns whether there were any.
  // A lent file is finished only once its last writer has gone.
  bool flush();
  // Throws if bytes are missing whose writer was told that they were written.
  void require_no_lost_write();
  void sync();
  // Takes up the content that Transaction::set_content() has given the inode.
  void reload();
  FrozenFile freeze();

  // Returns the descriptor of the staging file if the handle has to use that, or else -1. It is
  // good until arrived(). `on_news` is as for Loans::watch().
  int attach(Writer& writer, const KernelUse& use, const std::function<void()>& on_news);
  void arrived(KernelUse& use);
  void detach(KernelUse& use);
  LoanState loan_state() const { return loan_state_; }
  // Takes up the kernel's writes, and finishes the file if its last writer has gone.
  void settle();
  // The same, and says what has happened since the last call.
  LoanNews take_news();

  std::atomic<int> writers = 0;  // handles that are open for writing

 private:
  enum class Start { empty, as_before };

  struct Loan;

  std::shared_ptr<Content> content();
  void pack_piled_edits();
  bool admit_and_write(Writer& writer, uint64_t offset, ByteView bytes,
                       const std::function<void()>& acknowledge);
  void stage(Writer& writer, uint64_t offset, ByteView bytes, const std::function<void()>& on_room)
      REQUIRES(mutex_);
  void note_failed_write(Writer& writer, Range range) REQUIRES(mutex_);
  bool lacks_bytes() const REQUIRES(mutex_) {
    return failed_writes_.total() > 0 || copies_flawed_file_;
  }
  bool record_closed() REQUIRES(mutex_);
  void load() REQUIRES(mutex_);
  bool starts_overwrite(Writer& writer, uint64_t from) REQUIRES(mutex_);
  void replace_content(Start start, bool keep_version) REQUIRES(mutex_);
  void switch_content(bool keep_version, const std::function<ContentId(Db&)>& make)
      REQUIRES(mutex_);
  template <typename Change>
  void apply(const Change& change) REQUIRES(mutex_);
  Inode current(const IndexView& index) const REQUIRES(mutex_);
  void record(const std::function<void(Inode&)>& edit) REQUIRES(mutex_);

  // These are in open_file_loan.cc. All but the first do nothing unless the file is lent.
  void begin_loan(Writer& writer) REQUIRES(mutex_);
  void look(bool finds_holes) REQUIRES(mutex_);
  void settle_loan() REQUIRES(mutex_);
  void end_loan() REQUIRES(mutex_);
  void set_copy_aside() REQUIRES(mutex_);
  void take_loan_back(Writer& writer, uint64_t from) REQUIRES(mutex_);
  void resize_lent_file() REQUIRES(mutex_);
  void flush_lent() REQUIRES(mutex_);
  void prepare_lent_sync() REQUIRES(mutex_);

  Core& core_;
  Upkeep& upkeep_;
  const Ino ino_;
  WriteQueue queue_;  // a place in it comes before the lock
  Mutex mutex_;
  bool loaded_ GUARDED_BY(mutex_) = false;
  uint64_t commits_ GUARDED_BY(mutex_) = 0;  // of new versions and contents
  std::shared_ptr<Content> content_ GUARDED_BY(mutex_);
  // The size of the finished version that the file still begins with; 0 once that is in history.
  uint64_t finished_size_ GUARDED_BY(mutex_) = 0;
  std::optional<Time> modified_ GUARDED_BY(mutex_);
  // What failed writes were meant to fill, and no later one has. The file's format may not show it.
  RangeSet failed_writes_ GUARDED_BY(mutex_);
  // Why the last acknowledged write failed. It stands for as long as `failed_writes_` holds a byte.
  std::optional<Error> lost_write_ GUARDED_BY(mutex_);
  unsigned kernel_handles_ GUARDED_BY(mutex_) = 0;
  unsigned arriving_readers_ GUARDED_BY(mutex_) = 0;
  unsigned arriving_writers_ GUARDED_BY(mutex_) = 0;
  std::shared_ptr<Loan> loan_ GUARDED_BY(mutex_);
  std::atomic<LoanState> loan_state_ = LoanState::none;
  bool copies_flawed_file_ GUARDED_BY(mutex_) = false;  // a lent one, which cannot share its flaw
  bool is_watched_ GUARDED_BY(mutex_) = false;
  LoanNews news_ GUARDED_BY(mutex_);
};

}  // namespace ckptfs

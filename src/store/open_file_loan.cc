// The part of OpenFile that deals with a staging file that is lent to the kernel.

#include <algorithm>

#include "store/contents/lent_file.h"
#include "store/core/parts.h"

namespace ckptfs {
namespace {

// A full disk is taken to have refused a writer that was at work this lately.
constexpr Time kAtWorkFor = kSecond;
constexpr Time kRestAfterFailedCopy = 10 * kSecond;

// Both are of one size.
bool differ(const Content& copy, const StagedContent& lent) {
  Buffer one(kMiB);
  Buffer other(kMiB);
  for (uint64_t offset = 0; offset < copy.size(); offset += kMiB) {
    const size_t count = std::min(kMiB, copy.size() - offset);
    copy.read(offset, one.span().first(count));
    lent.read(offset, other.span().first(count));
    if (!same_bytes(one.view().first(count), other.view().first(count))) return true;
  }
  return false;
}

}  // namespace

struct OpenFile::Loan {
  LentFile lent() const { return LentFile(*file); }

  std::shared_ptr<Content> content;  // not the inode's while a copy stands in for it
  std::shared_ptr<const File> file;
  LentFile::Stamp stamp;
  Time begun = 0;
  Time last_write = 0;
  Time last_failed_copy = 0;
  bool has_had_reader = false;
  bool may_be_mapped = false;  // for writing
  bool is_synced = false;      // by an fsync, and has shown no write since
  bool may_overwrite = false;  // a writer that does not append has come since the copy was made
};

int OpenFile::attach(Writer& writer, const KernelUse& use, const std::function<void()>& on_news) {
  const bool may_lend = use.wants_loan && upkeep_.admits_loan();
  Lock lock(mutex_);
  if (use.writes) load();
  settle_loan();
  // The kernel refuses to mix cached handles of an inode with lent ones.
  if (may_lend && !loan_ && !content_ && kernel_handles_ == 0) begin_loan(writer);
  if (loan_) {
    loan_->may_overwrite |= use.writes && !use.appends;
    loan_->has_had_reader |= use.reads || use.appends;
    loan_->may_be_mapped |= use.reads && use.writes;
    resize_lent_file();
  }
  ++kernel_handles_;
  ++(use.writes ? arriving_writers_ : arriving_readers_);
  if (!loan_) return -1;
  const int descriptor = loan_->file->descriptor();
  const bool is_new = !std::exchange(is_watched_, true);
  lock.unlock();
  if (is_new) upkeep_.loans().watch(shared_from_this(), on_news);
  return descriptor;
}

void OpenFile::arrived(KernelUse& use) {
  const Lock lock(mutex_);
  if (std::exchange(use.is_arriving, false)) --(use.writes ? arriving_writers_ : arriving_readers_);
}

void OpenFile::detach(KernelUse& use) {
  arrived(use);
  const Lock lock(mutex_);
  --kernel_handles_;
  if (!loan_) return;
  upkeep_.loans().wake();  // The kernel may tell of a release just before it lets go of the file.
  settle_loan();
}

void OpenFile::settle() {
  const Lock lock(mutex_);
  settle_loan();
}

OpenFile::LoanNews OpenFile::take_news() {
  const Lock lock(mutex_);
  settle_loan();
  is_watched_ = loan_ != nullptr;
  news_.is_over = !is_watched_;
  return std::exchange(news_, {});
}

void OpenFile::begin_loan(Writer& writer) {
  starts_overwrite(writer, 0);
  record([](Inode&) {});  // so that the times of a truncation stand
  core_.index.write([&](Db& db) {
    Transaction(db, &core_.contents).set_content(ino_, Contents::insert_edit(db, nullptr));
  });
  loaded_ = false;
  load();
  const std::shared_ptr<StagedContent> staged = content_->staged();
  std::shared_ptr<const File> file = staged->lend();
  if (!file) return;  // A snapshot came in between.
  const LentFile::Stamp stamp = LentFile(*file).stamp();
  loan_ = std::make_shared<Loan>(Loan{content_, std::move(file), stamp, core_.os().now()});
  copies_flawed_file_ = false;
  loan_state_ = LoanState::written;
}

void OpenFile::look(bool finds_holes) {
  if (!loan_) return;
  Loan& loan = *loan_;
  const LentFile::Stamp stamp = loan.lent().stamp();
  // Writing back can change what is allocated, too.
  const bool has_changed = stamp.size != loan.stamp.size || stamp.mtime != loan.stamp.mtime;
  if (content_ != loan.content) {
    if (!has_changed) return;
    Writer unseen;
    take_loan_back(unseen, loan.may_overwrite ? 0 : UINT64_MAX);
  }
  const Time now = core_.os().now();
  news_.written += stamp.allocated - std::min(stamp.allocated, loan.stamp.allocated);
  news_.size = stamp.size;
  if (stamp.size > loan.stamp.size) failed_writes_.erase({loan.stamp.size, loan.stamp.size + 1});
  loan.stamp = stamp;
  if (has_changed) {
    modified_ = std::max(stamp.mtime, loan.begun);
    loan.last_write = now;
    loan.is_synced = false;
  }
  if (std::abs(now - loan.last_write) < kAtWorkFor && upkeep_.loans().is_disk_full()) {
    failed_writes_.add({stamp.size, stamp.size + 1});
    lost_write_ = Error(ENOSPC, "the disk filled up while the file was being written");
  }
  if (!has_changed && !finds_holes) return;
  RangeSet written;
  written.add({0, stamp.size});
  if (finds_holes) written = loan.lent().written();
  if (content_->staged()->note_writes(stamp.size, std::move(written), has_changed)) record({});
}

void OpenFile::settle_loan() {
  if (!loan_) return;
  look(false);
  if (arriving_writers_ > 0) return;
  const LentFile::Users users = loan_->lent().users();
  if (users == LentFile::Users::writers) return;
  // On tmpfs, a write through a mapping may leave no trace in the stamp.
  if (content_ != loan_->content && std::exchange(loan_->may_overwrite, false) &&
      loan_->may_be_mapped && differ(*content_, *loan_->content->staged())) {
    Writer unseen;
    take_loan_back(unseen, 0);
  }
  if (users == LentFile::Users::none && arriving_readers_ == 0) return end_loan();
  if (content_ == loan_->content) set_copy_aside();
}

void OpenFile::end_loan() {
  look(true);
  const std::shared_ptr<Loan> loan = std::move(loan_);
  loan_state_ = LoanState::none;
  upkeep_.loans().wake();
  if (content_ != loan->content) return;  // Collection takes the staging file.
  const std::shared_ptr<StagedContent> staged = content_->staged();
  // A write in the tick of the last look changes no stamp, nor need one through a mapping.
  if (!loan->is_synced) staged->assume_changed();
  staged->end_loan(!loan->may_be_mapped);
  news_.has_turned = true;
  record_closed();
  copies_flawed_file_ = false;
  if (content_->size() > 0 || staged->known_flaw() != Flaw::none) return;
  core_.write([&](Transaction& index) { index.set_content(ino_, 0); });
  content_.reset();
}

// The readers keep the staging file, and a later writer would change it under them, as in a plain
// folder. The finished version must not change, so it is a copy.
void OpenFile::set_copy_aside() {
  if (std::abs(core_.os().now() - loan_->last_failed_copy) < kRestAfterFailedCopy) return;
  look(true);
  loan_->lent().backdate();
  loan_->stamp = loan_->lent().stamp();
  std::shared_ptr<Content> copy;
  try {
    copy = core_.contents.copy_lent(*content_->staged(), lacks_bytes());
    copy->staged()->make_durable(false);  // The file may have been fsynced.
    core_.write([&](Transaction& index) { index.set_content(ino_, copy->id()); });
  } catch (const Error& error) {
    loan_->last_failed_copy = core_.os().now();
    if (!error.is_out_of_space()) throw;
    return;  // It is finished once the readers have gone.
  }
  content_ = std::move(copy);
  loan_->may_overwrite = false;
  loan_state_ = LoanState::read;
  news_.has_turned = true;
  record({});
  upkeep_.wake();
}

void OpenFile::take_loan_back(Writer& writer, uint64_t from) {
  if (!loan_ || content_ == loan_->content) return;
  writer.has_written = false;
  const bool keeps_version = starts_overwrite(writer, from);
  const std::shared_ptr<StagedContent> staged = loan_->content->staged();
  staged->make_durable(false);  // The copy was.
  staged->assume_changed();
  switch_content(keeps_version, [&, id = loan_->content->id()](Db& db) {
    staged->record(db);
    return id;
  });
  finished_size_ = 0;
  failed_writes_ = {};
  copies_flawed_file_ = false;
  loan_state_ = LoanState::written;
  loan_->is_synced = false;
  news_.has_turned = true;
}

// While no handle can read, the staging file ends with the last byte written. That shows exactly
// how far a writer came that had set the length in advance.
void OpenFile::resize_lent_file() {
  if (!loan_) return;
  look(false);
  if (!loan_->has_had_reader || !loan_->content->staged()->extend_file()) return;
  // That was no write, so the file keeps its time.
  loan_->stamp = loan_->lent().stamp();
  loan_->is_synced = false;
  RangeSet all;
  all.add({0, loan_->stamp.size});
  loan_->content->staged()->note_writes(loan_->stamp.size, std::move(all), true);
}

void OpenFile::flush_lent() {
  settle_loan();
  if (!loan_ || content_ != loan_->content) return;
  look(true);
  content_->staged()->vouch(lacks_bytes());
  record({});
}

// The kernel lets no write run beside an fsync.
void OpenFile::prepare_lent_sync() {
  settle_loan();
  if (!loan_ || content_ != loan_->content) return;
  look(true);
  if (std::exchange(loan_->is_synced, true)) return;
  loan_->lent().backdate();
  loan_->stamp = loan_->lent().stamp();
  content_->staged()->assume_changed();
}

}  // namespace ckptfs

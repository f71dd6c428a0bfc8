#include "store/open_file.h"

#include <algorithm>

#include "base/log.h"
#include "store/core/parts.h"

namespace ckptfs {
namespace {

// Its list of blocks then takes some tens of MiB.
constexpr uint64_t kLargestFile = 2048 * kGiB;
// Edits pile up only while packing lags; each one adds a step to every read.
constexpr size_t kMostStagedEdits = 16;
constexpr uint64_t kMostRoomAhead = 16 * kMiB;

void require_possible_size(uint64_t offset, uint64_t size) {
  if (offset > kLargestFile || size > kLargestFile - offset) {
    fail(EFBIG, "a file can hold at most 2 TiB");
  }
}

}  // namespace

OpenFile::OpenFile(Store& store, Ino ino)
    : core_(store.parts().core), upkeep_(*store.parts().upkeep), ino_(ino) {
  store.retain(ino);
}

OpenFile::~OpenFile() {
  core_.pins.unpin(ino_, 1);
}

void OpenFile::load() {
  if (loaded_) return;
  const ContentId id = core_.read().get(ino_).content;
  if (id != 0) content_ = core_.contents.open(id);
  loaded_ = true;
}

std::shared_ptr<Content> OpenFile::content() {
  queue_.drain();
  const Lock lock(mutex_);
  load();
  settle_loan();
  return content_;
}

void OpenFile::reload() {
  const Lock lock(mutex_);
  // A writer that came in between has already put its own content there.
  if (!loaded_ || core_.read().get(ino_).content == (content_ ? content_->id() : 0)) return;
  loaded_ = false;
  content_.reset();
  load();
}

FrozenFile OpenFile::freeze() {
  queue_.drain();
  const Lock lock(mutex_);
  load();
  settle_loan();
  FrozenFile file{current(core_.read()), content_, content_ ? content_->is_open() : writers > 0};
  if (loan_ && file.is_open) {
    const std::shared_ptr<Content> copy = core_.contents.copy_lent(*content_->staged(), true);
    file.inode.content = copy->id();
    file.view = copy;
    return file;
  }
  while (content_ && content_->staged() && !core_.options.read_only) {
    Content& source = *content_;
    core_.index.write(
        [&](Db& db) { file.inode.content = Contents::share(db, source, Flaw::interrupted); });
    try {
      file.view = core_.contents.open(file.inode.content);
      break;
    } catch (const Error& error) {
      if (error.code() != ENOENT) throw;  // Otherwise collection was quicker.
    }
  }
  return file;
}

void OpenFile::mark_interrupted() {
  const Lock lock(mutex_);
  failed_writes_.add({0, 1});
}

std::shared_ptr<const FileView> OpenFile::view() {
  return content();
}

void OpenFile::note_read() {
  if (const auto present = content()) core_.contents.note_read(present->id());
}

Inode OpenFile::current(const IndexView& index) const {
  Inode inode = index.get(ino_);
  if (content_) inode.size = content_->size();
  if (modified_) {
    inode.mtime = *modified_;
    inode.ctime = std::max(inode.ctime, *modified_);
  }
  return inode;
}

Inode OpenFile::attributes() {
  queue_.drain();
  const Lock lock(mutex_);
  look(false);
  return current(core_.read());
}

void OpenFile::record(const std::function<void(Inode&)>& edit) {
  core_.index.write([&](Db& db) {
    mutex_.assume_held();
    Transaction index(db, &core_.contents);
    Inode inode = current(index);
    if (edit) edit(inode);
    index.update(inode);
    index.record_revision(ino_, !edit, core_.os().now());
    if (const auto staged = content_ ? content_->staged() : nullptr) staged->record(db);
  });
  modified_.reset();
}

Inode OpenFile::edit(const std::function<void(Inode&)>& edit) {
  queue_.drain();
  const Lock lock(mutex_);
  look(false);
  record(edit);
  return current(core_.read());
}

bool OpenFile::starts_overwrite(Writer& writer, uint64_t from) {
  const bool is_first = !std::exchange(writer.has_written, true);
  // A file that is still open holds no newer finished version.
  if (is_first && content_ && !content_->is_open()) {
    finished_size_ = content_->size();
    if (!writer.has_failed) failed_writes_ = {};  // They were an earlier writer's.
  }
  if (from < finished_size_) return true;
  // Appending loses nothing, so no version is kept.
  if (is_first && !(content_ && content_->is_open())) {
    core_.write([&](Transaction& index) { index.record_new_version(ino_, 0, core_.os().now()); });
    ++commits_;
  }
  return false;
}

// Packing may have to fetch, so this runs without the lock, which every `ls -l` needs.
void OpenFile::pack_piled_edits() {
  const auto present = content();
  const auto staged = present ? present->staged() : nullptr;
  if (!staged || present->staged_depth() < kMostStagedEdits) return;
  if (!staged->is_open()) upkeep_.pack({present->id()}, {});
}

void OpenFile::replace_content(Start start, bool keep_version) {
  Content* parent = content_ && content_->size() > 0 ? content_.get() : nullptr;
  switch_content(keep_version, [&](Db& db) -> ContentId {
    return start == Start::empty ? 0 : Contents::insert_edit(db, parent);
  });
}

void OpenFile::switch_content(bool keep_version, const std::function<ContentId(Db&)>& make) {
  const Time now = core_.os().now();
  core_.index.write([&](Db& db) {
    mutex_.assume_held();
    Transaction index(db, &core_.contents);
    Inode inode = current(index);
    if (const auto staged = content_ ? content_->staged() : nullptr) staged->seal(db);
    if (const auto path = keep_version ? index.path_of(ino_) : std::nullopt) {
      Inode version = inode;
      if (inode.size > finished_size_) {
        version.content = Contents::insert_prefix(db, *content_, finished_size_, false);
      }
      const Ino kept = index.insert_copy(version);
      index.note_overwritten(*path, kept, now);
      index.record_new_version(ino_, kept, now);
    } else {
      index.record_revision(ino_, true, now);
    }
    inode.content = make(db);
    inode.mtime = inode.ctime = now;
    index.update(inode);
  });
  ++commits_;
  queue_.set_room({});
  if (keep_version) finished_size_ = 0;
  modified_.reset();
  loaded_ = false;
  const std::shared_ptr<Content> previous = std::move(content_);
  load();
}

// `change` returns false for a sealed content, which then gets a new one over it.
template <typename Change>
void OpenFile::apply(const Change& change) {
  while (true) {
    const auto staged = content_ ? content_->staged() : nullptr;
    if (staged && change(*staged)) break;
    replace_content(Start::as_before, false);
  }
  modified_ = core_.os().now();
}

void OpenFile::note_failed_write(Writer& writer, Range range) {
  if (failed_writes_.total() == 0) lost_write_.reset();
  writer.has_failed = true;
  failed_writes_.add(range);
}

void OpenFile::stage(Writer& writer, uint64_t offset, ByteView bytes,
                     const std::function<void()>& on_room) {
  const Range range{offset, offset + bytes.size()};
  load();
  take_loan_back(writer, offset);
  if (starts_overwrite(writer, offset)) replace_content(Start::as_before, true);
  apply([&](StagedContent& staged) {
    if (on_room) {
      const Range room =
          staged.set_room_aside(range, upkeep_.free_space().is_roomy() ? kMostRoomAhead : 0);
      queue_.set_room(room);
      if (room.size() > 0) on_room();
    }
    return staged.write(offset, bytes);
  });
  failed_writes_.erase(range);
}

bool OpenFile::admit_and_write(Writer& writer, uint64_t offset, ByteView bytes,
                               const std::function<void()>& acknowledge) {
  const Range range{offset, offset + bytes.size()};
  if (writer.has_lost_write.exchange(false)) require_no_lost_write();
  if (!queue_.has_room_for(range)) pack_piled_edits();
  bool is_acknowledged = false;
  const std::function<void()> on_room = !acknowledge ? acknowledge : [&] {
    if (!std::exchange(is_acknowledged, true)) acknowledge();
  };
  for (bool is_retry = false;; is_retry = true) {
    upkeep_.admit(bytes.size());
    const WriteQueue::Place place(queue_, range);
    if (on_room && place.has_room()) on_room();
    place.wait_for_turn();
    const Lock lock(mutex_);
    const uint64_t commits = commits_;
    try {
      stage(writer, offset, bytes, on_room);
    } catch (const std::exception& failure) {
      const Error error = error_from(failure);
      queue_.set_room({});
      if (!is_acknowledged) {
        if (is_retry || !error.is_out_of_space()) throw;
        // Another program took the room. This has admit() look again, and give up trash.
        upkeep_.wake();
        continue;
      }
      log_error(fmt::format("a write failed after it was acknowledged: {}", error.what()));
      note_failed_write(writer, range);
      lost_write_ = error;
      writer.has_lost_write = true;
    }
    return commits_ != commits;
  }
}

bool OpenFile::write(Writer& writer, uint64_t offset, ByteView bytes,
                     const std::function<void()>& acknowledge) {
  if (bytes.empty()) return false;
  require_possible_size(offset, bytes.size());
  try {
    return admit_and_write(writer, offset, bytes, acknowledge);
  } catch (const std::exception&) {
    const Lock lock(mutex_);
    note_failed_write(writer, {offset, offset + bytes.size()});
    throw;
  }
}

void OpenFile::require_no_lost_write() {
  queue_.drain();
  const Lock lock(mutex_);
  if (lost_write_ && failed_writes_.total() > 0) throw Error(*lost_write_);
}

std::shared_ptr<const FileView> OpenFile::borrow(Writer& writer,
                                                 const std::shared_ptr<File>& source) {
  require_possible_size(0, source->size());
  const Lock lock(mutex_);
  load();
  if (content_) fail(EINVAL, "only an empty file can borrow another");
  starts_overwrite(writer, 0);
  apply([&](StagedContent& staged) { return staged.borrow(source); });
  record_closed();
  return content_;
}

uint64_t OpenFile::share(Writer& writer, OpenFile& from, Range range) {
  queue_.drain();
  const std::shared_ptr<Content> source = from.content();
  const bool is_flawed = source && range.begin == 0 && loan_state_ != LoanState::none &&
                         source->has_flaw_beyond_bytes();
  const Lock lock(mutex_);
  if (loan_ && range.begin == 0) copies_flawed_file_ = is_flawed;
  load();
  const uint64_t own_size = content_ ? content_->size() : 0;
  const auto end_now = [&] { return std::min(range.end, source->size()); };
  if (loan_ || (source && from.loan_state() == LoanState::written)) return 0;
  if (!source || source == content_ || end_now() <= range.begin || end_now() < own_size ||
      source->staged_depth() >= kMostStagedEdits) {
    return 0;
  }
  // A copy of a file that is being written is a finished copy, as in a plain folder.
  const auto whole = [&](Db& db) { return Contents::share(db, *source, Flaw::none); };
  if (range.begin > 0) {
    range.end = end_now();
    const auto staged = content_ ? content_->staged() : nullptr;
    if (!staged || !staged->inherit(*source, range)) return 0;
    modified_ = core_.os().now();
    if (range.end == source->size()) switch_content(false, whole);
  } else {
    // Only once it is sealed does its size hold still.
    if (const auto staged = source->staged()) {
      core_.index.write([&](Db& db) { staged->seal_beneath_writer(db); });
    }
    range.end = end_now();
    if (range.end == 0 || range.end < own_size) return 0;
    switch_content(starts_overwrite(writer, 0), [&](Db& db) {
      return range.end == source->size() ? whole(db)
                                         : Contents::insert_prefix(db, *source, range.end, true);
    });
    upkeep_.wake();
  }
  failed_writes_.erase(range);
  return range.size();
}

bool OpenFile::truncate(Writer& writer, uint64_t size) {
  queue_.drain();
  require_possible_size(0, size);
  if (size > 0) pack_piled_edits();
  const Lock lock(mutex_);
  load();
  settle_loan();
  take_loan_back(writer, size == (content_ ? content_->size() : 0) ? size : 0);
  const bool has_writer = content_ && content_->is_open();
  const uint64_t before = content_ ? content_->size() : 0;
  if (size == before) {
    if (size == 0) starts_overwrite(writer, 0);  // It may replace another node's bytes.
    modified_ = core_.os().now();
  } else {
    // Extending leaves a hole, and so ends the complete version as surely as cutting does.
    const bool keep_version = starts_overwrite(writer, size > before ? 0 : size);
    if (size == 0 && !loan_) {
      replace_content(Start::empty, keep_version);
    } else {
      if (keep_version) replace_content(Start::as_before, true);
      apply([&](StagedContent& staged) { return staged.truncate(size); });
      resize_lent_file();
    }
  }
  failed_writes_.erase({size, UINT64_MAX});
  if (size == 0) copies_flawed_file_ = false;
  return has_writer;
}

bool OpenFile::flush() {
  queue_.drain();
  const Lock lock(mutex_);
  if (!loan_) return record_closed();
  flush_lent();
  return true;
}

bool OpenFile::record_closed() {
  queue_.set_room({});
  const auto staged = content_ ? content_->staged() : nullptr;
  const bool was_open = staged && staged->is_open();
  if (!was_open && !modified_) return false;
  if (was_open) staged->close(lacks_bytes());
  try {
    record({});
  } catch (const Error&) {
    if (content_) core_.contents.hold_until_durable(content_);
    throw;
  }
  upkeep_.wake();
  return true;
}

void OpenFile::sync() {
  queue_.drain();
  if (core_.options.read_only) return;
  Lock lock(mutex_);
  load();
  prepare_lent_sync();
  if (modified_) record({});
  const auto staged = content_ ? content_->staged() : nullptr;
  lock.unlock();
  if (staged) staged->make_durable(true);
  core_.index.sync();
  require_no_lost_write();
}

}  // namespace ckptfs

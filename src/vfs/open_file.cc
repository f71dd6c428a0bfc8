#include "vfs/open_file.h"

#include "store/contents/prefix.h"
#include "store/names/history.h"
#include "store/names/names.h"

namespace ckptfs {
namespace {

// Its list of blocks then takes some tens of MiB.
constexpr uint64_t kLargestFile = 2048 * kGiB;
// Edits pile up only while packing lags; each one adds a step to every read.
constexpr size_t kMostStagedEdits = 16;

void require_possible_size(uint64_t offset, uint64_t size) {
  if (offset > kLargestFile || size > kLargestFile - offset) {
    fail(EFBIG, "a file can hold at most 2 TiB");
  }
}

}  // namespace

OpenFile::OpenFile(Store& store, Ino ino) : store_(store), ino_(ino) {
  const std::shared_lock gate(store.pins.gate());
  store.pins.pin(ino);
}

OpenFile::~OpenFile() {
  store_.pins.unpin(ino_, 1);
}

void OpenFile::load() {
  if (loaded_) return;
  const ContentId id = names::get(*store_.index.read(), ino_).content;
  if (id != 0) content_ = store_.contents.open(id);
  loaded_ = true;
}

std::shared_ptr<Content> OpenFile::content() {
  const std::lock_guard lock(mutex_);
  load();
  return content_;
}

Inode OpenFile::current(Db& db) const {
  Inode inode = names::get(db, ino_);
  if (content_) inode.size = content_->size();
  if (modified_) {
    inode.mtime = *modified_;
    inode.ctime = std::max(inode.ctime, *modified_);
  }
  return inode;
}

Inode OpenFile::attributes() {
  const std::lock_guard lock(mutex_);
  return current(*store_.index.read());
}

void OpenFile::record(const std::function<void(Inode&)>& edit) {
  store_.index.write([&](Db& db) {
    Inode inode = current(db);
    if (edit) edit(inode);
    names::update(db, inode);
    if (content_) content_->record(db);
  });
  modified_.reset();
}

Inode OpenFile::edit(const std::function<void(Inode&)>& edit) {
  const std::lock_guard lock(mutex_);
  record(edit);
  return current(*store_.index.read());
}

bool OpenFile::starts_overwrite(Writer& writer, uint64_t from) {
  const bool is_first = !std::exchange(writer.has_written, true);
  // A file that is still open holds no newer finished version.
  if (is_first && content_ && !content_->is_open()) finished_size_ = content_->size();
  return from < finished_size_;  // Appending loses nothing.
}

void OpenFile::pack_edits() {
  try {
    store_.upkeep().sync({});
  } catch (const Error&) {
    if (!content_->manifest()) throw;  // Otherwise the trouble is another file's.
  }
}

void OpenFile::replace_content(Start start, bool keep_version) {
  const bool inherits = start == Start::as_before && content_ && content_->size() > 0;
  if (inherits && content_->staged_depth() >= kMostStagedEdits) pack_edits();
  switch_content(keep_version, [&](Db& db) -> ContentId {
    return start == Start::empty ? 0 : Contents::insert(db, inherits ? content_.get() : nullptr);
  });
}

void OpenFile::switch_content(bool keep_version, const std::function<ContentId(Db&)>& make) {
  const Time now = store_.os().now();
  store_.index.write([&](Db& db) {
    Inode inode = current(db);
    if (content_) content_->seal(db);
    const std::optional<std::string> path = keep_version ? names::path_of(db, ino_) : std::nullopt;
    if (path) {
      Inode version = inode;
      if (inode.size > finished_size_)
        version.content = insert_prefix(db, *content_, finished_size_);
      history::note_overwritten(db, *path, names::insert_copy(db, version), now);
    }
    inode.content = make(db);
    inode.mtime = inode.ctime = now;
    names::update(db, inode);
  });
  if (keep_version) finished_size_ = 0;
  modified_.reset();
  loaded_ = false;
  const std::shared_ptr<Content> previous = std::move(content_);
  load();
}

void OpenFile::apply(const std::function<bool(Content&)>& change) {
  while (!content_ || !change(*content_)) replace_content(Start::as_before, false);
  modified_ = store_.os().now();
}

void OpenFile::admit_and_write(Writer& writer, uint64_t offset, ByteView bytes) {
  for (bool is_retry = false;; is_retry = true) {
    store_.upkeep().admit(bytes.size());
    try {
      const std::lock_guard lock(mutex_);
      load();
      if (starts_overwrite(writer, offset)) replace_content(Start::as_before, true);
      return apply([&](Content& content) { return content.write(offset, bytes); });
    } catch (const Error& error) {
      if (is_retry || !error.is_out_of_space()) throw;
      // Another program took the room. This has admit() look again, and give up trash.
      store_.upkeep().wake();
    }
  }
}

void OpenFile::write(Writer& writer, uint64_t offset, ByteView bytes) {
  if (bytes.empty()) return;
  require_possible_size(offset, bytes.size());
  try {
    admit_and_write(writer, offset, bytes);
  } catch (const Error&) {
    // The writer will close a file that lacks these bytes, and its format may not show that.
    const std::lock_guard lock(mutex_);
    if (content_) content_->note_failed_write({offset, offset + bytes.size()});
    throw;
  }
}

uint64_t OpenFile::share(Writer& writer, Content& source, Range range) {
  const std::lock_guard lock(mutex_);
  load();
  const uint64_t own_size = content_ ? content_->size() : 0;
  const auto end_now = [&] { return std::min(range.end, source.size()); };
  if (&source == content_.get() || end_now() <= range.begin || end_now() < own_size ||
      source.staged_depth() >= kMostStagedEdits) {
    return 0;
  }
  // A copy of a file that is being written is a finished copy, as in a plain folder.
  const auto whole = [&](Db& db) { return share_content(db, source, Flaw::none); };
  if (range.begin > 0) {
    range.end = end_now();
    if (!content_ || !content_->inherit(source, range)) return 0;
    modified_ = store_.os().now();
    if (range.end == source.size()) switch_content(false, whole);
    return range.size();
  }
  // Only once it is sealed does its size hold still.
  store_.index.write([&](Db& db) { source.seal_beneath_writer(db); });
  range.end = end_now();
  if (range.end == 0 || range.end < own_size) return 0;
  switch_content(starts_overwrite(writer, 0), [&](Db& db) {
    return range.end == source.size() ? whole(db) : insert_open_prefix(db, source, range.end);
  });
  store_.upkeep().wake();
  return range.size();
}

bool OpenFile::truncate(Writer& writer, uint64_t size) {
  require_possible_size(0, size);
  const std::lock_guard lock(mutex_);
  load();
  const bool has_writer = content_ && content_->is_open();
  const uint64_t before = content_ ? content_->size() : 0;
  if (size == before) {
    modified_ = store_.os().now();
    return has_writer;
  }
  // Extending leaves a hole, and so ends the complete version as surely as cutting does.
  const bool keep_version = starts_overwrite(writer, size > before ? 0 : size);
  if (size == 0) {
    replace_content(Start::empty, keep_version);
  } else {
    if (keep_version) replace_content(Start::as_before, true);
    apply([&](Content& content) { return content.truncate(size); });
  }
  return has_writer;
}

void OpenFile::flush() {
  const std::lock_guard lock(mutex_);
  const bool was_open = content_ && content_->is_open();
  if (!was_open && !modified_) return;
  if (was_open) content_->close();
  try {
    record({});
  } catch (const Error&) {
    if (content_) store_.contents.hold_until_durable(content_);
    throw;
  }
  store_.upkeep().wake();
}

void OpenFile::sync() {
  if (store_.options.read_only) return;
  std::unique_lock lock(mutex_);
  load();
  if (modified_) record({});
  const std::shared_ptr<Content> content = content_;
  lock.unlock();
  if (content) content->make_durable(true);
  store_.index.sync();
}

std::shared_ptr<OpenFile> OpenFiles::find(Ino ino) {
  const std::lock_guard lock(mutex_);
  const auto known = files_.find(ino);
  return known == files_.end() ? nullptr : known->second.lock();
}

std::shared_ptr<OpenFile> OpenFiles::open(Ino ino) {
  if (auto known = find(ino)) return known;
  auto fresh = std::make_shared<OpenFile>(store_, ino);
  const std::lock_guard lock(mutex_);
  if (files_.size() >= sweep_at_) {
    std::erase_if(files_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = 2 * files_.size() + 64;
  }
  std::weak_ptr<OpenFile>& slot = files_[ino];
  if (auto raced = slot.lock()) return raced;
  slot = fresh;
  return fresh;
}

}  // namespace ckptfs

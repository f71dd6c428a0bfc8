#include "store/contents/staged_content.h"

#include <fcntl.h>

#include <algorithm>

#include "store/contents/content.h"

namespace ckptfs {
namespace {

// A smaller write is done about as soon as its room is set aside.
constexpr uint64_t kSmallestWriteBehind = 32 * kKiB;

}  // namespace

StagedContent::StagedContent(const StoreFolder& folder, Index& index, bool read_only, ContentId id,
                             content_table::StagedRow row, std::shared_ptr<Content> parent)
    : folder_(folder),
      index_(index),
      read_only_(read_only),
      id_(id),
      parent_(std::move(parent)),
      durable_at_(folder.os().now()),
      overlay_(std::move(row.overlay)),
      durable_(std::move(row.durable)),
      sums_(std::move(row.sums)),
      reserved_(std::move(row.reserved)),
      settled_(durable_.written),
      sealed_(row.sealed),
      open_(row.writing),
      synced_(overlay_ == durable_ && !row.is_unsynced),
      flaw_(row.flaw) {}

Overlay StagedContent::overlay() const {
  const ReadLock lock(mutex_);
  return overlay_;
}

RangeSet StagedContent::reserved() const {
  const ReadLock lock(mutex_);
  return reserved_;
}

uint64_t StagedContent::size() const {
  const ReadLock lock(mutex_);
  return overlay_.size;
}

uint64_t StagedContent::generation() const {
  const ReadLock lock(mutex_);
  return generation_;
}

bool StagedContent::is_open() const {
  const ReadLock lock(mutex_);
  return open_;
}

bool StagedContent::is_durable() const {
  const ReadLock lock(mutex_);
  return borrowed_ || (synced_ && (lent_ || sums_.missing(overlay_.written).empty()));
}

Flaw StagedContent::known_flaw() const {
  const ReadLock lock(mutex_);
  return flaw_;
}

std::shared_ptr<File> StagedContent::staging_file(bool create) const {
  const auto file = file_.lock();
  if (*file) return *file;
  const std::string path = folder_.staged(id_);
  if (!create && !folder_.os().exists(path)) fail_damaged("{} is missing", path);
  const Os::Open writable = create ? Os::Open::create : Os::Open::write;
  return *file = folder_.os().open(path, read_only_ ? Os::Open::read : writable);
}

std::shared_ptr<File> StagedContent::file_to_write() const {
  if (lent_) return folder_.os().open(folder_.staged(id_), Os::Open::write);
  return staging_file(overlay_.written.total() == 0);
}

void StagedContent::forget_cached() const {
  *last_checked_.lock() = {};
  if (const std::shared_ptr<File> file = *file_.lock()) file->forget_cached();
}

void StagedContent::check_chunk(uint64_t chunk, MutableBytes out) const {
  const auto file = staging_file(false);
  if (sums_.matches(chunk, StagingSums::read_chunk(*file, overlay_.written, chunk, out))) return;
  has_shown_damage_ = true;
  fail_damaged("{} fails its checksum near byte {}", file->path(),
               StagingSums::range_of(chunk).begin);
}

std::shared_ptr<const Buffer> StagedContent::checked_chunk(uint64_t chunk) const {
  const CheckedChunk last = *last_checked_.lock();
  if (last.bytes && last.number == chunk) return last.bytes;
  Buffer bytes(std::min(StagingSums::kChunkBytes, overlay_.size));
  check_chunk(chunk, bytes.span());
  auto checked = std::make_shared<const Buffer>(std::move(bytes));
  *last_checked_.lock() = {chunk, checked};
  return checked;
}

void StagedContent::read_written(Range range, MutableBytes out) const {
  for (uint64_t offset = range.begin; offset < range.end;) {
    const uint64_t chunk = StagingSums::chunk_at(offset);
    const Range whole = StagingSums::range_of(chunk);
    const MutableBytes part =
        out.subspan(offset - range.begin, std::min(range.end, whole.end) - offset);
    if (lent_ || !sums_.has(chunk)) {
      staging_file(false)->read(offset, part);
    } else if (part.size() == whole.size()) {
      check_chunk(chunk, part);
    } else {
      copy_bytes(checked_chunk(chunk)->view().subspan(offset - whole.begin, part.size()),
                 part.data());
    }
    offset += part.size();
  }
}

// What stays of a chunk is checked first, or its next checksum would vouch for damage.
void StagedContent::drop_sums(Range range) {
  if (lent_) {
    sums_ = {};
    range = {0, UINT64_MAX};
  }
  for (const uint64_t chunk : sums_.chunks_in(range)) {
    const Range whole = StagingSums::range_of(chunk);
    if (whole.begin >= range.begin && whole.end <= range.end) continue;
    Buffer unused(StagingSums::kChunkBytes);
    check_chunk(chunk, unused.span());
  }
  sums_.drop(range);
  changed_.add(range);
  *last_checked_.lock() = {};
}

Slices StagedContent::read_slices(uint64_t offset, uint64_t size, ReadAhead* ahead) const {
  const uint64_t end = this->size();
  if (offset >= end) return {};
  Buffer bytes(std::min(size, end - offset));
  bytes.resize(read_some(offset, bytes.span(), ahead));
  return {slice_of(std::move(bytes))};
}

void StagedContent::read(uint64_t offset, MutableBytes out) const {
  if (read_some(offset, out, nullptr) != out.size()) {
    fail(ERANGE, "read of {} bytes at {} passes the end of the file", out.size(), offset);
  }
}

size_t StagedContent::read_some(uint64_t offset, MutableBytes out, ReadAhead* ahead) const {
  const auto part = [&](Range range) { return out.subspan(range.begin - offset, range.size()); };
  std::vector<Range> gaps;
  uint64_t inherited = 0;
  {
    const ReadLock lock(mutex_);
    if (offset >= overlay_.size) return 0;
    out = out.first(std::min(out.size(), overlay_.size - offset));
    const Range wanted{offset, offset + out.size()};
    for (const Range& range : overlay_.written.inside(wanted)) read_written(range, part(range));
    gaps = overlay_.written.outside(wanted);
    inherited = overlay_.inherited;
  }
  for (const Range& range : gaps) {
    size_t copied = 0;
    if (range.begin < inherited) {
      const uint64_t shown = std::min(range.end, inherited) - range.begin;
      copied = copy_slices(parent_->read_slices(range.begin, shown, ahead), part(range));
    }
    std::memset(part(range).data() + copied, 0, range.size() - copied);
  }
  return out.size();
}

bool StagedContent::begin_change() {
  if (sealed_ || sealing_ != Sealing::none) return false;
  ++generation_;
  open_ = true;
  vouched_ = synced_ = false;
  if (!failed_sync_) flaw_ = Flaw::none;
  return true;
}

bool StagedContent::write(uint64_t offset, ByteView bytes) {
  const WriteLock lock(mutex_);
  const Range range{offset, offset + bytes.size()};
  if (!settled_.inside(range).empty() || !begin_change()) return false;
  drop_sums(range);
  file_to_write()->write(offset, bytes);
  overlay_.written.add(range);
  overlay_.size = std::max(overlay_.size, offset + bytes.size());
  return true;
}

Range StagedContent::set_room_aside(Range range, uint64_t most_ahead) {
  const WriteLock lock(mutex_);
  if (sealed_ || sealing_ != Sealing::none || lent_ || !settled_.inside(range).empty()) return {};
  const bool goes_on = room_.size() > 0 && room_.begin <= range.begin && range.begin <= room_.end;
  // The longer a writer has gone on in order, the more is set aside for it.
  const uint64_t ahead = goes_on ? std::min(most_ahead, range.begin - room_.begin) : 0;
  if (goes_on && range.end + ahead / 2 <= room_.end) return room_;
  if (ahead == 0 && range.size() < kSmallestWriteBehind) return {};
  const Range more{goes_on ? room_.end : range.begin, range.end + ahead};
  if (file_to_write()->reserve(more.begin, more.size()) != File::Reserved::yes) return {};
  room_ = {goes_on ? room_.begin : more.begin, more.end};
  return room_;
}

bool StagedContent::truncate(uint64_t size) {
  const WriteLock lock(mutex_);
  if (!begin_change()) return false;
  if (size < overlay_.size) drop_sums({size, UINT64_MAX});
  if (size > overlay_.size) reserved_.add({overlay_.size, size});
  reserved_.erase({size, UINT64_MAX});
  // Otherwise the file keeps its length: after a crash, an older state may be the one that stands.
  if (lent_ && size < staging_file(false)->size()) file_to_write()->truncate(size);
  overlay_.size = size;
  overlay_.inherited = std::min(overlay_.inherited, size);
  overlay_.written.erase({size, UINT64_MAX});
  return true;
}

bool StagedContent::inherit(const Content& parent, Range range) {
  const WriteLock lock(mutex_);
  const bool is_start = parent_.get() == &parent && overlay_.written.total() == 0 &&
                        overlay_.inherited == overlay_.size && overlay_.size == range.begin;
  if (!is_start || !begin_change()) return false;
  overlay_.size = overlay_.inherited = range.end;
  return true;
}

bool StagedContent::borrow(std::shared_ptr<File> file) {
  const uint64_t size = file->size();
  const WriteLock lock(mutex_);
  if (overlay_.size != 0 || !begin_change()) return false;
  overlay_.size = size;
  overlay_.written.add({0, size});
  *file_.lock() = std::move(file);
  borrowed_ = sealed_ = true;
  return true;
}

void StagedContent::close(bool lacks_bytes) {
  const WriteLock lock(mutex_);
  if (lacks_bytes) flaw_ = Flaw::interrupted;
  open_ = false;
  settled_ = durable_.written;
}

std::shared_ptr<const File> StagedContent::lend() {
  const WriteLock lock(mutex_);
  if (overlay_.size != 0 || !begin_change()) return nullptr;
  folder_.os().open(folder_.staged(id_), Os::Open::replace);
  const std::shared_ptr<File> file = folder_.os().open(folder_.staged(id_), Os::Open::read);
  *file_.lock() = file;
  lent_ = true;
  return file;
}

bool StagedContent::is_lent() const {
  const ReadLock lock(mutex_);
  return lent_;
}

bool StagedContent::note_writes(uint64_t file_size, RangeSet written, bool has_changed) {
  const WriteLock lock(mutex_);
  if (!has_changed && file_size <= overlay_.size && written == overlay_.written) return false;
  const bool was_vouched_for = vouched_;
  begin_change();
  drop_sums({});
  overlay_.size = std::max(overlay_.size, file_size);
  overlay_.written = std::move(written);
  return was_vouched_for;
}

void StagedContent::assume_changed() {
  const WriteLock lock(mutex_);
  begin_change();
  drop_sums({});
}

void StagedContent::vouch(bool lacks_bytes) {
  const WriteLock lock(mutex_);
  if (lacks_bytes) flaw_ = Flaw::interrupted;
  vouched_ = true;
}

bool StagedContent::extend_file() {
  const WriteLock lock(mutex_);
  if (staging_file(false)->size() >= overlay_.size) return false;
  // Unlike a truncation, this cannot cut off what the kernel is appending.
  const std::shared_ptr<File> file = file_to_write();
  if (fallocate(file->descriptor(), 0, static_cast<off_t>(overlay_.size - 1), 1) != 0) {
    fail_errno("extend", file->path());
  }
  return true;
}

void StagedContent::end_loan(bool keeps_sums) {
  const WriteLock lock(mutex_);
  if (!keeps_sums) drop_sums({});
  lent_ = false;
  file_.lock()->reset();
}

void StagedContent::copy_lent(const StagedContent& lent) {
  const Overlay original = lent.overlay();
  for (const Range& range : original.written.all()) {
    for (uint64_t offset = range.begin; offset < range.end; offset += kMiB) {
      for (const Slice& piece :
           lent.read_slices(offset, std::min(kMiB, range.end - offset), nullptr)) {
        write(offset, piece.bytes);
      }
    }
  }
  RangeSet reserved = lent.reserved();
  const WriteLock lock(mutex_);
  begin_change();
  overlay_.size = original.size;
  reserved_ = std::move(reserved);
}

void StagedContent::begin_sealing(Db& db, Sealing sealing) {
  if (sealing_ == Sealing::none) {
    db.on_end([this, held = shared_from_this()](bool committed) {
      const WriteLock lock(mutex_);
      sealed_ = sealed_ || committed;
      if (committed && sealing_ == Sealing::closing) open_ = false;
      sealing_ = Sealing::none;
    });
  }
  sealing_ = std::max(sealing_, sealing);
}

void StagedContent::seal(Db& db) {
  {
    const WriteLock lock(mutex_);
    begin_sealing(db, Sealing::closing);
  }
  record(db);
}

bool StagedContent::seal_beneath_writer(Db& db) {
  bool has_writer = false;
  {
    const WriteLock lock(mutex_);
    if (lent_) throw LentContentError(id_);
    begin_sealing(db, Sealing::beneath_writer);
    has_writer = open_ && sealing_ != Sealing::closing;
  }
  record(db);
  return has_writer;
}

bool StagedContent::seal_if_unchanged(Db& db, uint64_t generation) {
  const WriteLock lock(mutex_);
  if (generation != generation_) return false;
  begin_sealing(db, Sealing::beneath_writer);
  return true;
}

void StagedContent::record(Db& db) const {
  const ReadLock lock(mutex_);
  if (borrowed_) {
    const Overlay hole{.size = overlay_.size};
    return content_table::update_staged(
        db, id_, {.overlay = hole, .durable = hole, .sealed = true, .flaw = Flaw::interrupted});
  }
  content_table::update_staged(db, id_,
                               {.overlay = overlay_,
                                .durable = durable_,
                                .sealed = sealed_ || sealing_ != Sealing::none,
                                .writing = open_ && !vouched_ && sealing_ != Sealing::closing,
                                .flaw = flaw_,
                                .sums = sums_,
                                .reserved = reserved_,
                                .is_unsynced = !synced_,
                                .is_held = open_ && sealing_ != Sealing::closing,
                                .is_lent = lent_});
}

void StagedContent::sync_file(File& file) {
  try {
    file.sync();
  } catch (const Error& error) {
    {
      // The kernel may have dropped the pages, and a second sync would claim success.
      const WriteLock lock(mutex_);
      if (!synced_) {
        failed_sync_ = error;
        flaw_ = Flaw::interrupted;
      }
    }
    index_.write([&](Db& db) { record(db); });  // This object may not last.
    throw;
  }
}

// Before the sync, since one that fails may drop the pages. Reads then fail, and do not give what
// the disk held before.
void StagedContent::take_sums(const File& file, const Overlay& seen,
                              const std::vector<uint64_t>& chunks) {
  Buffer bytes(std::min(StagingSums::kChunkBytes, seen.size));
  for (const uint64_t chunk : chunks) {
    const uint32_t sum = StagingSums::read_chunk(file, seen.written, chunk, bytes.span());
    const WriteLock lock(mutex_);
    if (changed_.inside(StagingSums::range_of(chunk)).empty()) sums_.set(chunk, sum);
  }
}

// Any write to a lent file voids all of its checksums. One that is synced again and again as it
// grows would be read in full each time.
bool StagedContent::takes_sums_now(bool is_fsync) {
  if (!lent_) return true;
  if (!is_fsync || (overlay_.size > kMiB && overlay_.size < 2 * summed_size_)) return false;
  summed_size_ = overlay_.size;
  return true;
}

void StagedContent::make_durable(bool is_fsync) {
  const Lock one_at_a_time(durability_mutex_);
  Overlay seen;
  uint64_t generation = 0;
  std::shared_ptr<File> file;
  std::vector<uint64_t> unsummed;
  bool is_new_file = false;
  {
    const WriteLock lock(mutex_);
    if (borrowed_) return;
    if (failed_sync_) throw Error(*failed_sync_);
    seen = overlay_;
    generation = generation_;
    if (takes_sums_now(is_fsync)) unsummed = sums_.missing(seen.written);
    changed_ = {};
    if (!open_) settled_ = seen.written;
    if ((!synced_ && seen.written.total() > 0) || !unsummed.empty()) file = staging_file(false);
    is_new_file = durable_.written.total() == 0;
  }
  if (const auto beneath = parent_ ? parent_->staged() : nullptr) beneath->make_durable(false);
  if (file) {
    file->start_writing_back(0, seen.size);
    take_sums(*file, seen, unsummed);
    sync_file(*file);
  }
  if (file && is_new_file) folder_.os().sync_directory(folder_.staging());
  durable_at_ = folder_.os().now();
  {
    const WriteLock lock(mutex_);
    durable_ = std::move(seen);
    if (!open_) settled_ = durable_.written;
    synced_ = generation == generation_;
    vouched_ = synced_ && (vouched_ || is_fsync);
  }
  index_.write([&](Db& db) { record(db); });
}

void StagedContent::copy_parent(const std::function<void(uint64_t bytes)>& admit) {
  constexpr uint64_t kPieceBytes = 4 * kMiB;
  const Overlay before = overlay();
  ReadAhead ahead(before.inherited);
  for (const Range& gap : before.written.outside({0, before.inherited})) {
    for (uint64_t offset = gap.begin; offset < gap.end; offset += kPieceBytes) {
      Buffer bytes(std::min(kPieceBytes, gap.end - offset));
      admit(bytes.size());
      copy_slices(parent_->read_slices(offset, bytes.size(), &ahead), bytes.span());
      // A writer may have come back meanwhile, and its bytes must stay.
      const WriteLock lock(mutex_);
      if (overlay_.inherited < offset + bytes.size()) return;
      for (const Range& free : overlay_.written.outside({offset, offset + bytes.size()})) {
        staging_file(true)->write(free.begin,
                                  bytes.view().subspan(free.begin - offset, free.size()));
      }
    }
  }
  // The copy counts only once it is durable, so that a crash cannot make the file look interrupted.
  const Lock one_at_a_time(durability_mutex_);
  sync_file(*staging_file(true));
  folder_.os().sync_directory(folder_.staging());
  {
    const WriteLock lock(mutex_);
    if (overlay_.inherited != before.inherited) return;
    for (const Range& gap : overlay_.written.outside({0, overlay_.inherited})) drop_sums(gap);
    overlay_.written.add({0, overlay_.inherited});
    if (synced_) durable_ = overlay_;
  }
  index_.write([&](Db& db) { record(db); });
}

}  // namespace ckptfs

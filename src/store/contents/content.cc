#include "store/contents/content.h"

#include <algorithm>

#include "base/hash.h"

namespace ckptfs {

Content::Content(const Services& services, ContentId id, Flaw flaw, Staged staged)
    : services_(services),
      id_(id),
      durable_at_(services.folder.os().now()),
      staged_(std::move(staged)),
      flaw_(flaw),
      synced_(staged_.overlay == staged_.durable) {}

Content::Content(const Services& services, ContentId id, Flaw flaw, Manifest manifest)
    : Content(services, id, flaw, Staged{.sealed = true}) {
  manifest_ = std::make_shared<const Manifest>(std::move(manifest));
}

Content::Content(const Services& services, ContentId id, uint64_t size, ByteView remote_reference)
    : Content(services, id, Flaw::none, Staged{.sealed = true}) {
  staged_.overlay = staged_.durable = {.size = size, .inherited = size};
  remote_reference_.assign(remote_reference.begin(), remote_reference.end());
}

uint64_t Content::size() const {
  const std::shared_lock lock(mutex_);
  return manifest_ ? manifest_->map.file_size() : staged_.overlay.size;
}

uint64_t Content::identity() const {
  // A staged content that is loaded anew can only have grown, so the size tells it apart.
  WireWriter parts;
  for (const uint64_t part : {id_, generation(), size()}) parts.word(part);
  return hash64(parts.bytes());
}

uint64_t Content::generation() const {
  const std::shared_lock lock(mutex_);
  return generation_;
}

bool Content::is_open() const {
  const std::shared_lock lock(mutex_);
  return staged_.open;
}

bool Content::is_durable() const {
  const std::shared_lock lock(mutex_);
  return manifest_ || synced_;
}

std::shared_ptr<const Manifest> Content::manifest() const {
  const std::shared_lock lock(mutex_);
  return manifest_;
}

size_t Content::staged_depth() const {
  const std::shared_lock lock(mutex_);
  if (manifest_) return 0;
  return 1 + (staged_.parent ? staged_.parent->staged_depth() : 0);
}

std::shared_ptr<File> Content::staging_file(bool create) const {
  const std::lock_guard lock(lazy_mutex_);
  if (file_) return file_;
  Os& os = services_.folder.os();
  const std::string path = services_.folder.staged(id_);
  if (!create && !os.exists(path)) fail_damaged("{} is missing", path);
  const Os::Open writable = create ? Os::Open::create : Os::Open::write;
  return file_ = os.open(path, services_.read_only ? Os::Open::read : writable);
}

std::shared_ptr<const FileView> Content::remote_view() const {
  if (!services_.remote_files) fail(EREMOTEIO, "the file is only on a remote");
  if (const std::lock_guard lock(lazy_mutex_); remote_view_) return remote_view_;
  const auto view = services_.remote_files->open(remote_reference_);
  const std::lock_guard lock(lazy_mutex_);
  return remote_view_ = view;
}

Slices Content::read_slices(uint64_t offset, uint64_t size, ReadAhead* ahead) const {
  if (is_remote()) return remote_view()->read_slices(offset, size, ahead);
  std::shared_lock lock(mutex_);
  if (const auto manifest = manifest_) {
    lock.unlock();
    return read_packed(*manifest, services_.cache, {offset, offset + size}, ahead);
  }
  const Overlay& overlay = staged_.overlay;
  if (offset >= overlay.size) return {};
  const Range wanted{offset, offset + std::min(size, overlay.size - offset)};
  Buffer bytes(wanted.size());
  const auto part = [&](Range range) {
    return bytes.span().subspan(range.begin - offset, range.size());
  };
  for (const Range& range : overlay.written.inside(wanted)) {
    staging_file(false)->read(range.begin, part(range));
  }
  for (const Range& range : overlay.written.outside(wanted)) {
    size_t copied = 0;
    if (range.begin < overlay.inherited) {
      const uint64_t shown = std::min(range.end, overlay.inherited) - range.begin;
      copied = copy_slices(staged_.parent->read_slices(range.begin, shown, ahead), part(range));
    }
    std::memset(part(range).data() + copied, 0, range.size() - copied);
  }
  return {slice_of(std::move(bytes))};
}

std::shared_ptr<const formats::Layout> Content::layout() const {
  if (is_remote()) return remote_view()->layout();
  const uint64_t now = generation();
  if (const std::lock_guard lock(lazy_mutex_); layout_ && layout_generation_ == now) return layout_;
  std::shared_ptr<const formats::Layout> found;
  try {
    if (const auto packed = manifest()) {
      found = std::make_shared<const formats::Layout>(read_layout(*packed, services_.decoder));
    }
  } catch (const Error& error) {
    if (!error.is_damage()) throw;  // The file itself may still tell.
  }
  if (!found) found = std::make_shared<const formats::Layout>(formats::inspect(*this));
  const std::lock_guard lock(lazy_mutex_);
  layout_generation_ = now;
  return layout_ = found;
}

std::vector<Range> Content::unwritten() const {
  const std::shared_lock lock(mutex_);
  if (manifest_) return manifest_->unwritten;
  const Overlay& overlay = staged_.overlay;
  RangeSet beneath;
  beneath.add({overlay.inherited, overlay.size});
  if (staged_.parent) {
    for (const Range& hole : staged_.parent->unwritten()) beneath.add(hole);
    beneath.add({staged_.parent->size(), overlay.size});
  }
  std::vector<Range> holes;
  for (const Range& gap : overlay.written.outside({0, overlay.size})) {
    std::ranges::copy(beneath.inside(gap), std::back_inserter(holes));
  }
  return holes;
}

Content::Untouched Content::untouched() const {
  const std::shared_lock lock(mutex_);
  if (manifest_) {
    Untouched all{id_, manifest_};
    all.ranges.add({0, manifest_->map.file_size()});
    return all;
  }
  if (!staged_.parent) return {};
  Untouched found = staged_.parent->untouched();
  const RangeSet beneath = std::exchange(found.ranges, {});
  for (const Range& gap : staged_.overlay.written.outside({0, staged_.overlay.inherited})) {
    for (const Range& shown : beneath.inside(gap)) found.ranges.add(shown);
  }
  return found;
}

Flaw Content::flaw() const {
  if (is_remote()) return Flaw::none;  // Only whole files are pushed.
  if (const std::shared_lock lock(mutex_); manifest_ || staged_.open) {
    return manifest_ ? flaw_ : Flaw::writing;
  }
  return flaw_given(*layout());
}

Flaw Content::flaw_given(const formats::Layout& layout) const {
  if (const std::shared_lock lock(mutex_); flaw_ != Flaw::none) return flaw_;
  if (!unwritten().empty()) return Flaw::unwritten;
  return layout.truncated ? Flaw::truncated : Flaw::none;
}

bool Content::begin_change() {
  if (staged_.sealed) return false;
  ++generation_;
  staged_.open = true;
  vouched_ = synced_ = false;
  if (!failed_sync_) flaw_ = Flaw::none;
  return true;
}

bool Content::write(uint64_t offset, ByteView bytes) {
  const std::lock_guard lock(mutex_);
  if (!begin_change()) return false;
  Overlay& overlay = staged_.overlay;
  staging_file(overlay.written.total() == 0)->write(offset, bytes);
  overlay.written.add({offset, offset + bytes.size()});
  overlay.size = std::max(overlay.size, offset + bytes.size());
  return true;
}

bool Content::truncate(uint64_t size) {
  const std::lock_guard lock(mutex_);
  if (!begin_change()) return false;
  // The staging file keeps its length: after a crash, an older state may be the one that stands.
  Overlay& overlay = staged_.overlay;
  overlay.size = size;
  overlay.inherited = std::min(overlay.inherited, size);
  overlay.written.erase_from(size);
  failed_write_ = {};
  return true;
}

bool Content::inherit(const Content& parent, Range range) {
  const std::lock_guard lock(mutex_);
  Overlay& overlay = staged_.overlay;
  const bool is_start = staged_.parent.get() == &parent && overlay.written.total() == 0 &&
                        overlay.inherited == overlay.size && overlay.size == range.begin;
  if (!is_start || !begin_change()) return false;
  overlay.size = overlay.inherited = range.end;
  return true;
}

void Content::note_failed_write(Range range) {
  const std::lock_guard lock(mutex_);
  if (staged_.open) failed_write_ = range;
}

void Content::close() {
  const std::lock_guard lock(mutex_);
  if (!staged_.overlay.written.outside(failed_write_).empty()) flaw_ = Flaw::interrupted;
  staged_.open = false;
}

void Content::seal(Db& db) {
  {
    const std::lock_guard lock(mutex_);
    staged_.sealed = true;
    staged_.open = false;
  }
  record(db);
}

bool Content::seal_beneath_writer(Db& db) {
  std::unique_lock lock(mutex_);
  staged_.sealed = true;
  const bool has_writer = staged_.open;
  lock.unlock();
  record(db);
  return has_writer;
}

bool Content::seal_if_unchanged(uint64_t generation) {
  const std::lock_guard lock(mutex_);
  if (generation != generation_) return false;
  staged_.sealed = true;
  return true;
}

void Content::record(Db& db) const {
  const std::shared_lock lock(mutex_);
  if (manifest_) return;
  db.run(
      "UPDATE contents SET size = ?, sealed = ?, written = ?, synced = ?, writing = ?, flaw = ? "
      "WHERE id = ? AND staged",
      {staged_.overlay.size, staged_.sealed, staged_.overlay.serialize(),
       staged_.durable.serialize(), staged_.open && !vouched_, static_cast<int>(flaw_), id_});
}

void Content::make_durable(bool is_fsync) {
  const std::lock_guard one_at_a_time(durability_mutex_);
  std::unique_lock lock(mutex_);
  if (manifest_) return;
  if (failed_sync_) throw Error(*failed_sync_);
  const Staged seen = staged_;
  const uint64_t generation = generation_;
  const bool needs_sync = !synced_ && seen.overlay.written.total() > 0;
  const std::shared_ptr<File> file = needs_sync ? staging_file(false) : nullptr;
  lock.unlock();

  if (seen.parent) seen.parent->make_durable(false);
  try {
    if (file) file->sync();
  } catch (const Error& error) {
    // The kernel may have dropped the pages, and a second sync would claim success.
    lock.lock();
    failed_sync_ = error;
    flaw_ = Flaw::interrupted;
    lock.unlock();
    services_.index.write([&](Db& db) { record(db); });  // This object may not last.
    throw;
  }
  if (file && seen.durable.written.total() == 0) {
    services_.folder.os().sync_directory(services_.folder.staging());
  }
  durable_at_ = services_.folder.os().now();

  lock.lock();
  if (manifest_) return;
  staged_.durable = seen.overlay;
  synced_ = generation == generation_;
  vouched_ = synced_ && (vouched_ || is_fsync);
  lock.unlock();
  services_.index.write([&](Db& db) { record(db); });
}

void Content::become_packed(std::shared_ptr<const Manifest> manifest, Flaw flaw) {
  const std::lock_guard lock(mutex_);
  manifest_ = std::move(manifest);
  flaw_ = flaw;
  staged_ = {.sealed = true};
  const std::lock_guard lazy(lazy_mutex_);
  file_.reset();
}

}  // namespace ckptfs

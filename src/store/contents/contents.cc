#include "store/contents/contents.h"

#include <algorithm>

#include "base/hash.h"
#include "store/contents/lent_file.h"
#include "store/health/pack_check.h"

namespace ckptfs {
namespace {

constexpr size_t kRememberedReads = 256;
// Logs stay open for days, and should lose no more than this to a crash.
constexpr Time kOpenFileSyncPeriod = 5 * kSecond;

ContentId insert_start_of(Db& db, const Content* whole, uint64_t size, bool is_open, Flaw flaw) {
  const Overlay shown{.size = size, .inherited = size};
  return content_table::insert_staged(
      db, {shown, shown, whole != nullptr ? whole->id() : 0, !is_open, is_open, flaw});
}

}  // namespace

uint64_t unpacked_bytes(const IndexView& index, const Overlay& overlay, ContentId parent) {
  const std::optional<ContentInfo> beneath = index.content(parent);
  return beneath && beneath->state == ContentInfo::State::remote ? overlay.size
                                                                 : overlay.written.total();
}

ContentId Transaction::share(ContentId id) {
  if (copies_ != nullptr && copies_->contains(id)) return copies_->at(id)->id();
  // A packed content cannot change, so not even its manifest is read.
  if (content(id).value_or(ContentInfo()).state == ContentInfo::State::packed) return id;
  return Contents::share(db_, *contents_->open(id), Flaw::interrupted);
}

Contents::Contents(Core& core)
    : core_(core),
      machine_restarted_(core.index.read()->setting("boot") != hash64(core.os().boot_id())),
      last_inherited_(content_table::last_id(*core.index.read())) {}

void Contents::recover() {
  for (const ContentId id : staged()) {
    const auto content = open(id);
    core_.index.write([&](Db& db) { content->staged()->record(db); });
  }
  if (machine_restarted_) {
    const uint64_t boot = hash64(core_.os().boot_id());
    core_.index.write([&](Db& db) { db.set_setting("boot", boot); });
    machine_restarted_ = false;
  }
  remove_stray_files();
}

std::shared_ptr<Contents::Slot> Contents::slot(ContentId id) {
  const Lock lock(mutex_);
  if (slots_.size() >= sweep_at_) {
    std::erase_if(slots_, [](const auto& entry) {
      return entry.second.use_count() == 1 && entry.second->content.expired();
    });
    sweep_at_ = 2 * slots_.size() + 64;
  }
  std::shared_ptr<Slot>& found = slots_[id];
  if (!found) found = std::make_shared<Slot>();
  return found;
}

std::shared_ptr<Content> Contents::find_held(ContentId id) {
  const auto found = slot(id);
  const Lock loading(found->loading);
  const Lock lock(mutex_);
  return found->content.lock();
}

std::shared_ptr<Content> Contents::open(ContentId id) {
  const auto found = slot(id);
  const Lock loading(found->loading);
  if (const Lock lock(mutex_); auto held = found->content.lock()) return held;
  std::shared_ptr<Content> content = load(id);
  const Lock lock(mutex_);
  found->content = content;
  return content;
}

std::shared_ptr<Content> Contents::load(ContentId id) {
  std::optional<content_table::StagedRow> row;
  {
    const auto db = core_.index.read();
    const IndexView index(*db);
    std::optional<ContentInfo> info = index.content(id);
    if (!info) fail(ENOENT, "content {} is no longer in the store", id);
    if (info->state == ContentInfo::State::remote) {
      return std::make_shared<Content>(
          core_, id,
          RemoteContent{content_table::size(*db, id), std::move(info->reference), info->flaw});
    }
    if (info->state == ContentInfo::State::packed) {
      std::optional<Manifest> manifest = index.manifest(id);
      if (!manifest) fail_damaged("content {} has lost its manifest", id);
      return std::make_shared<Content>(
          core_, id,
          PackedContent{std::make_shared<const Manifest>(std::move(*manifest)), info->flaw});
    }
    row = content_table::staged_row(*db, id);
  }
  if (id <= last_inherited_) settle_crash(id, *row);
  std::shared_ptr<Content> parent = row->parent != 0 ? open(row->parent) : nullptr;
  return std::make_shared<Content>(
      core_, id,
      std::make_shared<StagedContent>(core_.folder, core_.index, core_.options.read_only, id,
                                      std::move(*row), std::move(parent)));
}

void Contents::settle_crash(ContentId id, content_table::StagedRow& row) const {
  const bool lost_power = machine_restarted_ && (row.is_unsynced || row.overlay != row.durable);
  if (lost_power && !survived_restart(id, row.overlay)) row.overlay = row.durable;
  if (row.is_lent) settle_loan(id, row);
  if (lost_power || row.writing) {
    row.writing = false;
    row.flaw = Flaw::interrupted;
    row.sums = {};
  }
  if (!row.is_held) return;
  // Its writer had called fsync, and may then have written over the bytes.
  Buffer chunk(StagingSums::kChunkBytes);
  damage_met_by([&] {
    if (!core_.os().exists(core_.folder.staged(id))) return;
    const auto file = core_.os().open(core_.folder.staged(id), Os::Open::read);
    for (const uint64_t number : row.sums.chunks_in({0, row.overlay.size})) {
      const uint32_t sum =
          StagingSums::read_chunk(*file, row.overlay.written, number, chunk.span());
      if (row.sums.matches(number, sum)) continue;
      row.sums.drop(StagingSums::range_of(number));
      row.flaw = Flaw::interrupted;
    }
  });
}

// The kernel may have gone on writing after the row was recorded, and even after the crash.
void Contents::settle_loan(ContentId id, content_table::StagedRow& row) const {
  const std::string path = core_.folder.staged(id);
  const auto file = core_.os().exists(path) ? core_.os().open(path, Os::Open::read) : nullptr;
  const uint64_t size = file ? file->size() : 0;
  const bool has_writer =
      file && !machine_restarted_ && LentFile(*file).users() == LentFile::Users::writers;
  if (has_writer || size > row.overlay.size ||
      !row.overlay.written.inside({size, UINT64_MAX}).empty()) {
    row.writing = true;
  }
  row.overlay.written.erase({size, UINT64_MAX});
  row.durable.written.erase({size, UINT64_MAX});
}

bool Contents::survived_restart(ContentId id, const Overlay& overlay) const {
  const std::string path = core_.folder.staged(id);
  if (!core_.os().exists(path)) return overlay.written.total() == 0;
  const auto file = core_.os().open(path, Os::Open::read);
  return std::ranges::all_of(overlay.written.all(), [&](const Range& range) {
    return file->has_data(range.begin, range.size());
  });
}

ContentId Contents::insert_edit(Db& db, Content* parent) {
  if (const auto staged = parent != nullptr ? parent->staged() : nullptr) staged->seal(db);
  return insert_start_of(db, parent, parent != nullptr ? parent->size() : 0, true, Flaw::none);
}

ContentId Contents::insert_prefix(Db& db, Content& whole, uint64_t size, bool is_open) {
  if (const auto staged = whole.staged()) staged->seal_beneath_writer(db);
  return insert_start_of(db, &whole, size, is_open, Flaw::none);
}

ContentId Contents::share(Db& db, Content& source, Flaw midway) {
  // The bytes are then fetched and packed, so that the copy outlives what the remote holds.
  if (source.is_remote()) {
    const Flaw flaw = source.has_flaw_beyond_bytes() ? Flaw::interrupted : Flaw::none;
    return insert_start_of(db, &source, source.size(), false, flaw);
  }
  const auto staged = source.staged();
  if (!staged || !staged->seal_beneath_writer(db)) return source.id();
  return insert_start_of(db, &source, source.size(), false, midway);
}

std::shared_ptr<Content> Contents::copy_lent(const StagedContent& lent, bool is_interrupted) {
  std::shared_ptr<Content> copy;
  while (!copy) {
    ContentId id = 0;
    core_.index.write([&](Db& db) { id = insert_edit(db, nullptr); });
    try {
      copy = open(id);
    } catch (const Error& error) {
      if (error.code() != ENOENT) throw;  // Otherwise collection was quicker.
    }
  }
  const std::shared_ptr<StagedContent> staged = copy->staged();
  staged->copy_lent(lent);
  staged->close(is_interrupted);
  core_.index.write([&](Db& db) { staged->seal(db); });
  return copy;
}

uint64_t Contents::backlog() const {
  const auto db = core_.index.read();
  uint64_t bytes = 0;
  for (const ContentId id : content_table::staged(*db)) {
    const content_table::StagedRow row = content_table::staged_row(*db, id).value();
    if (!row.writing) bytes += unpacked_bytes(IndexView(*db), row.overlay, row.parent);
  }
  return bytes;
}

std::vector<ContentId> Contents::staged() const {
  return content_table::staged(*core_.index.read());
}

void Contents::hold_until_durable(std::shared_ptr<Content> content) {
  const Lock lock(mutex_);
  unrecorded_.push_back(std::move(content));
}

void Contents::make_durable() {
  Lock lock(mutex_);
  const std::vector<std::shared_ptr<Content>> unrecorded = unrecorded_;
  lock.unlock();
  // One file's trouble must not keep the others from the disk.
  std::exception_ptr failure;
  for (const auto& content : unrecorded) {
    try {
      if (const auto staged = content->staged()) staged->make_durable(false);
      const Lock again(mutex_);
      std::erase(unrecorded_, content);
    } catch (const Error&) {
      failure = std::current_exception();
    }
  }

  const std::vector<ContentId> ids = content_table::staged_closed_first(*core_.index.read());
  for (const ContentId id : ids) {
    try {
      const std::shared_ptr<Content> content = open(id);
      const auto staged = content->staged();
      if (!staged || staged->is_durable()) continue;
      const Time age = core_.os().now() - staged->made_durable_at();
      if (!staged->is_open() || age >= kOpenFileSyncPeriod) staged->make_durable(false);
    } catch (const Error&) {
      // A file that was collected meanwhile needs no syncing.
      if (content_table::staged_row(*core_.index.read(), id)) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void Contents::remove_stray_files() {
  // A file is made only after its row, so listing files first cannot mistake a new one.
  const StoreFolder& folder = core_.folder;
  const std::vector<ContentId> files = folder.numbered_files(folder.staging());
  const std::vector<ContentId> owners = staged();
  std::vector<ContentId> strays;
  std::ranges::set_difference(files, owners, std::back_inserter(strays));
  if (!strays.empty()) core_.index.sync();
  for (const ContentId id : strays) folder.os().remove(folder.staged(id));
}

void Contents::note_read(ContentId id) {
  const Lock lock(mutex_);
  std::erase(recently_read_, id);
  recently_read_.push_back(id);
  if (recently_read_.size() > kRememberedReads) recently_read_.pop_front();
}

std::vector<ContentId> Contents::recently_read() {
  const Lock lock(mutex_);
  return {recently_read_.begin(), recently_read_.end()};
}

}  // namespace ckptfs

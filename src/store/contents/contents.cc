#include "store/contents/contents.h"

#include <algorithm>

#include "base/hash.h"

namespace ckptfs {
namespace {

constexpr size_t kRememberedReads = 256;
// Logs stay open for days, and should lose no more than this to a crash.
constexpr Time kOpenFileSyncPeriod = 5 * kSecond;

}  // namespace

Contents::Contents(const Content::Services& services)
    : services_(services),
      machine_restarted_(services.index.read()->setting("boot") !=
                         hash64(services.folder.os().boot_id())),
      last_inherited_(services.index.read()->number("SELECT max(id) FROM contents")) {}

void Contents::recover() {
  for (const ContentId id : staged()) {
    const auto content = open(id);
    services_.index.write([&](Db& db) { content->record(db); });
  }
  if (machine_restarted_) {
    const uint64_t boot = hash64(services_.folder.os().boot_id());
    services_.index.write([&](Db& db) { db.set_setting("boot", boot); });
    machine_restarted_ = false;
  }
  remove_stray_files();
}

std::shared_ptr<Contents::Slot> Contents::slot(ContentId id) {
  const std::lock_guard lock(mutex_);
  if (slots_.size() >= sweep_at_) {
    std::erase_if(slots_, [](const auto& entry) {
      const std::unique_lock idle(entry.second->mutex, std::try_to_lock);
      return idle && entry.second.use_count() == 1 && entry.second->content.expired();
    });
    sweep_at_ = 2 * slots_.size() + 64;
  }
  std::shared_ptr<Slot>& found = slots_[id];
  if (!found) found = std::make_shared<Slot>();
  return found;
}

std::shared_ptr<Content> Contents::find_held(ContentId id) {
  const auto found = slot(id);
  const std::lock_guard lock(found->mutex);
  return found->content.lock();
}

std::shared_ptr<Content> Contents::open(ContentId id) {
  const auto found = slot(id);
  const std::lock_guard lock(found->mutex);
  std::shared_ptr<Content> content = found->content.lock();
  if (!content) found->content = content = load(id);
  return content;
}

std::shared_ptr<Content> Contents::load(ContentId id) {
  Content::Staged staged;
  ContentId parent = 0;
  Flaw flaw = Flaw::none;
  {
    const auto db = services_.index.read();
    Rows row = db->query(
        "SELECT staged, flaw, manifest, written, synced, sealed, parent, writing, size, remote "
        "FROM contents WHERE id = ?",
        {id});
    if (!row.next()) fail(ENOENT, "content {} is no longer in the store", id);
    if (!row.blob(9).empty()) {
      return std::make_shared<Content>(services_, id, row.number(8), row.blob(9));
    }
    flaw = static_cast<Flaw>(row.number(1));
    if (row.number(0) == 0) {
      return std::make_shared<Content>(services_, id, flaw, Manifest::parse(row.blob(2)));
    }
    staged = {Overlay::parse(row.blob(3)), Overlay::parse(row.blob(4)), {}, row.number(5) != 0};
    parent = row.number(6);
    staged.open = row.number(7) != 0 && id > last_inherited_;
    if (row.number(7) != 0 && !staged.open) flaw = Flaw::interrupted;
  }
  if (machine_restarted_ && staged.overlay != staged.durable) {
    flaw = Flaw::interrupted;
    if (!survived_restart(id, staged.overlay)) staged.overlay = staged.durable;
  }
  if (parent != 0) staged.parent = open(parent);
  return std::make_shared<Content>(services_, id, flaw, std::move(staged));
}

bool Contents::survived_restart(ContentId id, const Overlay& overlay) const {
  const std::string path = services_.folder.staged(id);
  if (!services_.folder.os().exists(path)) return overlay.written.total() == 0;
  const auto file = services_.folder.os().open(path, Os::Open::read);
  return std::ranges::all_of(overlay.written.all(), [&](const Range& range) {
    return file->has_data(range.begin, range.size());
  });
}

ContentId Contents::insert(Db& db, Content* parent) {
  if (parent != nullptr) parent->seal(db);
  const uint64_t size = parent != nullptr ? parent->size() : 0;
  const Bytes overlay = Overlay{.size = size, .inherited = size}.serialize();
  return db.insert(
      "INSERT INTO contents (size, staged, sealed, parent, written, synced, writing, flaw) "
      "VALUES (?, 1, 0, ?, ?3, ?3, 1, 0)",
      {size, parent != nullptr ? parent->id() : 0, overlay});
}

ContentId Contents::insert_remote(Db& db, uint64_t size, ByteView reference) {
  return db.insert(
      "INSERT INTO contents (size, staged, sealed, parent, writing, flaw, remote) "
      "VALUES (?, 0, 1, 0, 0, 0, ?)",
      {size, reference});
}

std::vector<ContentId> Contents::staged() const {
  return services_.index.read()->numbers("SELECT id FROM contents WHERE staged ORDER BY id");
}

void Contents::hold_until_durable(std::shared_ptr<Content> content) {
  const std::lock_guard lock(mutex_);
  unrecorded_.push_back(std::move(content));
}

void Contents::make_durable() {
  std::unique_lock lock(mutex_);
  const std::vector<std::shared_ptr<Content>> unrecorded = unrecorded_;
  lock.unlock();
  // One file's trouble must not keep the others from the disk.
  std::exception_ptr failure;
  for (const auto& content : unrecorded) {
    try {
      content->make_durable(false);
      const std::lock_guard again(mutex_);
      std::erase(unrecorded_, content);
    } catch (const Error&) {
      failure = std::current_exception();
    }
  }

  const std::vector<ContentId> ids =
      services_.index.read()->numbers("SELECT id FROM contents WHERE staged ORDER BY writing, id");
  for (const ContentId id : ids) {
    try {
      const std::shared_ptr<Content> content = open(id);
      const Time age = services_.folder.os().now() - content->made_durable_at();
      if (content->is_durable() || (content->is_open() && age < kOpenFileSyncPeriod)) continue;
      content->make_durable(false);
    } catch (const Error&) {
      // A file that was collected meanwhile needs no syncing.
      const auto db = services_.index.read();
      if (db->number("SELECT staged FROM contents WHERE id = ?", {id}) != 0) {
        failure = std::current_exception();
      }
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void Contents::remove_stray_files() {
  // A file is made only after its row, so listing files first cannot mistake a new one.
  const StoreFolder& folder = services_.folder;
  const std::vector<ContentId> files = folder.numbered_files(folder.staging());
  const std::vector<ContentId> owners = staged();
  std::vector<ContentId> strays;
  std::ranges::set_difference(files, owners, std::back_inserter(strays));
  if (!strays.empty()) services_.index.sync();
  for (const ContentId id : strays) folder.os().remove(folder.staged(id));
}

void Contents::note_read(ContentId id) {
  const std::lock_guard lock(mutex_);
  std::erase(recently_read_, id);
  recently_read_.push_back(id);
  if (recently_read_.size() > kRememberedReads) recently_read_.pop_front();
}

std::vector<ContentId> Contents::recently_read() {
  const std::lock_guard lock(mutex_);
  return {recently_read_.begin(), recently_read_.end()};
}

}  // namespace ckptfs

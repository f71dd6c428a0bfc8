#include "remote/remote.h"

#include <algorithm>
#include <charconv>
#include <random>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "remote/objects/object_parity.h"

namespace ckptfs::remote {
namespace {

constexpr unsigned kParallelRequests = 12;
constexpr std::chrono::seconds kLeftLockPatience{2};
constexpr const char* kMarkerKey = "ckptfs-remote";
constexpr std::string_view kMarkerText = "ckptfs remote format 2\n";
constexpr std::string_view kFormat1MarkerText = "ckptfs remote format 1\n";
// Stores knew the remote by its URL before it had an id.
constexpr const char* kUpgradedId = "upgraded";
constexpr const char* kRepairAdvice =
    "`ckptfs verify --repair --remote REMOTE` on a store that has the data puts it back";

struct KindNames {
  const char* folder;
  std::string_view suffix;  // so that collection takes nothing else for its own
};

KindNames names_of_kind(ObjectKind kind) {
  constexpr std::array<KindNames, 6> kNames{{{"log", ".log"},
                                             {"files", ".file"},
                                             {"data", ".blocks"},
                                             {"tags", ".tag"},
                                             {"parity", ".parity"},
                                             {"damaged", ".mark"}}};
  return kNames.at(static_cast<size_t>(kind));
}

std::string key_of(ObjectKind kind, const Digest& name) {
  const KindNames names = names_of_kind(kind);
  return fmt::format("{}/{}{}", names.folder, name.hex(), names.suffix);
}

std::string name_in_cache(ObjectKind kind, const Digest& name) {
  return name.hex() + std::string(names_of_kind(kind).suffix);
}

bool is_marker_of_some_format(std::string_view text) {
  constexpr std::string_view kStart = "ckptfs remote format ";
  return text.starts_with(kStart) &&
         text.find_first_not_of("0123456789", kStart.size()) == text.find('\n', kStart.size() + 1);
}

Buffer copy_of(ByteView bytes) {
  Buffer copy(bytes.size());
  copy_bytes(bytes, copy.data());
  return copy;
}

}  // namespace

Remote::Remote(const Address& address, FetchCache& cache)
    : Remote(address.url, open_object_store(address), cache) {}

Remote::Remote(std::string url, std::unique_ptr<ObjectStore> objects, FetchCache& cache)
    : url_(std::move(url)),
      objects_(std::move(objects)),
      cache_(cache),
      pool_(kParallelRequests, ThreadPool::Priority::normal) {}

uint64_t Remote::url_key() const {
  return hash64(url_);
}

void Remote::add_id() {
  std::random_device random;
  objects_->put(fmt::format("ids/{:08x}{:08x}", random(), random() | 1), bytes_of("ckptfs\n"));
}

std::vector<uint64_t> Remote::read_ids() {
  std::vector<uint64_t> ids;
  bool is_upgraded = false;
  for (const ObjectInfo& object : objects_->list("ids")) {
    uint64_t id = 0;
    std::from_chars(object.name.data(), object.name.data() + object.name.size(), id, 16);
    if (object.name == fmt::format("{:016x}", id) && id != 0) ids.push_back(id);
    is_upgraded |= object.name == kUpgradedId;
  }
  std::ranges::sort(ids);
  // One that has lost its ids is still readable.
  if (is_upgraded || (ids.empty() && !list(ObjectKind::log).empty())) ids.push_back(url_key());
  return ids;
}

bool Remote::connect(bool create) {
  std::string marker;
  try {
    marker = text_of(objects_->get(kMarkerKey, kKiB).view());
  } catch (const Error& error) {
    if (error.code() != ENOENT && !error.is_unreadable()) throw;
    if (create && error.code() == ENOENT) {
      write_marker();
      marker = kMarkerText;
    }
  }
  has_damaged_marker_ = !is_marker_of_some_format(marker) && !read_ids().empty();
  if (has_damaged_marker_) marker = kMarkerText;
  if (!marker.empty() && marker != kMarkerText && marker != kFormat1MarkerText) {
    fail(ENOTSUP,
         "{} is marked \"{}\", but this ckptfs reads remote formats 1 and 2; install a newer one",
         url_, marker.substr(0, marker.find('\n')));
  }
  std::vector<uint64_t> found;
  if (!marker.empty()) found = marker == kMarkerText ? read_ids() : std::vector{url_key()};
  const bool is_new = found.empty();
  if (is_new && !create) {
    fail(ENOENT, "nothing has been pushed to {}; check its name, and that its disk is mounted",
         url_);
  }
  if (is_new) {
    add_id();
    found = read_ids();
  }
  const auto known = ids_.lock();
  if (!known->empty() && std::ranges::find_first_of(found, *known) == found.end()) {
    fail(ESTALE, "{} has been replaced by another remote; mount again", url_);
  }
  *known = std::move(found);
  is_format_1_ = marker == kFormat1MarkerText;
  return is_new;
}

void Remote::write_marker() {
  objects_->put(kMarkerKey, bytes_of(kMarkerText));
  has_damaged_marker_ = false;
}

void Remote::mark_upgraded() {
  objects_->put(join_path("ids", kUpgradedId), bytes_of("ckptfs\n"));
  add_id();
  write_marker();
  connect(false);
}

std::optional<Buffer> Remote::get_if_sound(ObjectKind kind, const Digest& name,
                                           uint64_t size_limit) {
  try {
    Buffer bytes = objects_->get(key_of(kind, name), size_limit);
    bytes_fetched_ += bytes.size();
    if (Digest::of(bytes.view()) == name) return bytes;
  } catch (const Error& error) {
    if (!error.is_unreadable()) throw;
  }
  return std::nullopt;
}

// The cache keeps it as an empty entry, so that it outlasts the mount.
std::string Remote::damage_mark(ObjectKind kind, const Digest& name) const {
  return fmt::format("{}-damaged-{:016x}", name_in_cache(kind, name), url_key());
}

bool Remote::is_known_damaged(ObjectKind kind, const Digest& name) {
  return marks_.lock()->contains(name) || cache_.has(damage_mark(kind, name));
}

void Remote::clear_damage(ObjectKind kind, const Digest& name) {
  cache_.forget(damage_mark(kind, name), true);
  if (marks_.lock()->erase(name) > 0) remove(ObjectKind::mark, name);
}

void Remote::publish_damage() {
  const std::set<Digest> lost = *found_lost_.lock();
  try {
    for (const Digest& name : lost)
      objects_->put(key_of(ObjectKind::mark, name), bytes_of("lost\n"));
  } catch (const Error& error) {
    log_error(fmt::format("cannot mark the damage for other nodes: {}", error.what()));
  }
}

void Remote::load_marks() {
  ObjectSizes marks = list(ObjectKind::mark);
  *marks_.lock() = std::move(marks);
}

Buffer Remote::get_mended(ObjectKind kind, const Digest& name) {
  std::optional<Buffer> bytes = mend_object(*objects_, key_of(kind, name), name);
  if (!bytes) {
    cache_.get(damage_mark(kind, name), [] { return Buffer(); });
    found_lost_.lock()->insert(name);
    fail_damaged("{} fails its hash, and parity cannot mend it; {}", url_of(kind, name),
                 kRepairAdvice);
  }
  bytes_fetched_ += bytes->size();
  return std::move(*bytes);
}

Buffer Remote::mend_for_reader(ObjectKind kind, const Digest& name) {
  Buffer bytes = get_mended(kind, name);
  const bool is_news = mended_.lock()->insert({kind, name}).second;
  if (is_news && on_mended_in_read) on_mended_in_read(url_of(kind, name));
  return bytes;
}

FetchCache::Fetched Remote::fetch(ObjectKind kind, const Digest& name, uint64_t size_limit) {
  return cache_.get(name_in_cache(kind, name), [&] {
    std::optional<Buffer> bytes = get_if_sound(kind, name, size_limit);
    return bytes ? std::move(*bytes) : mend_for_reader(kind, name);
  });
}

std::string Remote::mend(ObjectKind kind, const Digest& name) {
  mended_.lock()->erase({kind, name});
  const std::optional<Buffer> sound = get_if_sound(kind, name, kLogRecordLimit);
  if (!sound) {
    const bool is_cached = cache_.has(name_in_cache(kind, name));
    const FetchCache::Fetched good =
        cache_.get(name_in_cache(kind, name), [&] { return get_mended(kind, name); });
    put(kind, name, good->view());
    return fmt::format("mended {} from {}", url_of(kind, name),
                       is_cached ? "a copy" : "its parity");
  }
  clear_damage(kind, name);
  const ParityState parity = check_parity(*objects_, name);
  if (parity != ParityState::whole) bytes_sent_ += put_parity(*objects_, name, sound->view());
  if (parity != ParityState::damaged) return "";
  return fmt::format("wrote the parity of {} anew", url_of(kind, name));
}

std::vector<std::string> Remote::damaged_parity() {
  std::vector<Digest> names;
  for (const auto& [name, size] : list(ObjectKind::parity)) names.push_back(name);
  std::vector<std::string> problems(names.size());
  pool_.for_each(names.size(), [&](size_t i) {
    if (check_parity(*objects_, names[i]) == ParityState::damaged)
      problems[i] = url_of(ObjectKind::parity, names[i]) + " is damaged";
  });
  std::erase(problems, "");
  return problems;
}

std::string Remote::set_aside(ObjectKind kind, const Digest& name) {
  const std::string key = join_path("damaged", name_in_cache(kind, name));
  try {
    objects_->put(key, objects_->get(key_of(kind, name), kLogRecordLimit).view());
  } catch (const Error& error) {
    if (!error.is_unreadable()) throw;  // Otherwise there is nothing to keep.
  }
  remove(kind, name);
  return join_path(url_, key);
}

void Remote::forget(ObjectKind kind, const Digest& name) {
  cache_.forget(name_in_cache(kind, name));
}

void Remote::fail_missing(ObjectKind kind, const Digest& name) {
  connect(false);
  fail_damaged("{} is missing; {}", url_of(kind, name), kRepairAdvice);
}

FileRecord Remote::file_record(const FileRef& file) {
  FetchCache::Fetched object;
  try {
    object = fetch(ObjectKind::files, file.object, kFileRecordLimit);
  } catch (const Error& error) {
    if (error.code() != ENOENT) throw;
    fail_missing(ObjectKind::files, file.object);
  }
  if (file.offset > object->size() || file.size > object->size() - file.offset) {
    fail_damaged("{} lacks a record that the log names", url_of(ObjectKind::files, file.object));
  }
  return parse<FileRecord>(
      ObjectKind::files, file.object,
      file.size == 0 ? object->view() : object->view().subspan(file.offset, file.size));
}

bool Remote::has(ObjectKind kind, const Digest& name, uint64_t size) {
  if (is_known_damaged(kind, name)) return false;
  try {
    size == 0 ? objects_->get(key_of(kind, name), 0)
              : objects_->get_range(key_of(kind, name), {size - 1, size});
    return true;
  } catch (const Error& error) {
    if (error.code() != ENOENT && !error.is_unreadable()) throw;
    return false;
  }
}

Buffer Remote::fetch_range(const Digest& data, Range range,
                           const std::function<bool(ByteView)>& is_sound) {
  constexpr ObjectKind kData = ObjectKind::data;
  try {
    Buffer bytes = objects_->get_range(key_of(kData, data), range);
    bytes_fetched_ += bytes.size();
    if (is_sound(bytes.view())) return bytes;
  } catch (const Error& error) {
    if (error.code() == ENOENT) fail_missing(kData, data);
    if (!error.is_unreadable()) throw;
  }
  // Each remote has its own entry, so that this one's damage is noted.
  const FetchCache::Fetched whole =
      cache_.get(fmt::format("{}-mended-{:016x}", name_in_cache(kData, data), url_key()),
                 [&] { return mend_for_reader(kData, data); });
  if (range.end > whole->size() || !is_sound(whole->view().subspan(range.begin, range.size()))) {
    fail_damaged("{} lacks at byte {} what a file's record says", url_of(kData, data), range.begin);
  }
  return copy_of(whole->view().subspan(range.begin, range.size()));
}

ObjectSizes Remote::list(ObjectKind kind) {
  const KindNames names = names_of_kind(kind);
  ObjectSizes sizes;
  for (const ObjectInfo& object : objects_->list(names.folder)) {
    if (!object.name.ends_with(names.suffix)) continue;
    const auto name =
        Digest::from_hex(object.name.substr(0, object.name.size() - names.suffix.size()));
    if (name) sizes.emplace(*name, object.size);
  }
  return sizes;
}

void Remote::put(ObjectKind kind, const Digest& name, ByteView bytes) {
  // First, so that an object that is there has it.
  bytes_sent_ += put_parity(*objects_, name, bytes);
  objects_->put(key_of(kind, name), bytes);
  bytes_sent_ += bytes.size();
  clear_damage(kind, name);
  // The next push builds on it.
  if (kind != ObjectKind::data)
    cache_.get(name_in_cache(kind, name), [&] { return copy_of(bytes); });
}

void Remote::remove(ObjectKind kind, const Digest& name) {
  objects_->remove(key_of(kind, name));
  // Collection finds the parity of the other kinds by listing it.
  if (kind == ObjectKind::log) objects_->remove(parity_key(name));
}

std::string Remote::url_of(ObjectKind kind, const Digest& name) const {
  return join_path(url_, key_of(kind, name));
}

void Remote::cancel() {
  cancelled_ = true;
  objects_->cancel();
}

void Remote::resume() {
  objects_->resume();
  cancelled_ = false;
}

void Remote::require_uncancelled() const {
  if (cancelled_) fail(ECANCELED, "the transfer was cancelled");
}

void Remote::leave_lock(std::string key) {
  left_locks_.lock()->push_back(std::move(key));
}

void Remote::remove_left_locks() {
  const auto keys = left_locks_.lock();
  if (keys->empty()) return;
  objects_->resume();
  // Its failure is dropped: the lock then expires.
  const std::future<void> removal = std::async(std::launch::async, [&] {
    for (const std::string& key : std::exchange(*keys, {})) objects_->remove(key);
  });
  removal.wait_for(kLeftLockPatience);
  objects_->cancel();
}

void Remote::watch(const std::function<void()>& work, const std::function<void()>& tick) {
  std::future<void> result = std::async(std::launch::async, work);
  try {
    while (result.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) tick();
  } catch (const std::exception&) {
    cancel();
    result.wait();
    remove_left_locks();
    resume();
    throw;
  }
  result.get();
}

}  // namespace ckptfs::remote

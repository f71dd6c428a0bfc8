#include "remote/remote.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"

namespace ckptfs::remote {
namespace {

constexpr unsigned kParallelRequests = 12;
constexpr std::chrono::seconds kLeftLockPatience{2};
constexpr const char* kMarkerKey = "ckptfs-remote";
constexpr std::string_view kMarkerText = "ckptfs remote format 1\n";

struct ShelfNames {
  const char* folder;
  std::string_view suffix;  // so that collection takes nothing else for its own
};

ShelfNames names_of_shelf(Shelf shelf) {
  constexpr std::array<ShelfNames, 3> kNames{
      {{"tags", ".tag"}, {"files", ".file"}, {"data", ".blocks"}}};
  return kNames.at(static_cast<size_t>(shelf));
}

std::string key_on_shelf(Shelf shelf, const Digest& name) {
  const ShelfNames names = names_of_shelf(shelf);
  return fmt::format("{}/{}{}", names.folder, name.hex(), names.suffix);
}

template <typename Record>
Record parse_fetched(const Buffer& bytes, const std::string& url) {
  try {
    return Record::parse(bytes.view());
  } catch (const Error& error) {
    if (!error.is_damage()) throw;
    fail_damaged("{} cannot be used: {}", url, error.what());
  }
}

}  // namespace

Remote::Remote(const Address& address, FetchCache& cache)
    : Remote(address.url, open_object_store(address), cache) {}

Remote::Remote(std::string url, std::unique_ptr<ObjectStore> objects, FetchCache& cache)
    : url_(std::move(url)),
      objects_(std::move(objects)),
      cache_(cache),
      pool_(kParallelRequests, ThreadPool::Priority::normal) {}

uint64_t Remote::id() const {
  return hash64(url_);
}

void Remote::connect(bool create) {
  std::string marker;
  try {
    marker = text_of(objects_->get(kMarkerKey, kKiB).view());
  } catch (const Error& error) {
    if (error.code() != ENOENT) throw;
    if (!create)
      fail(ENOENT, "nothing has been pushed to {}; check its name, and that its disk is mounted",
           url_);
    objects_->put(kMarkerKey, bytes_of(kMarkerText));
    return;
  }
  if (marker == kMarkerText) return;
  fail(ENOTSUP, "{} is marked \"{}\", but this ckptfs reads remote format 1; install a newer one",
       url_, marker.substr(0, marker.find('\n')));
}

std::shared_ptr<const Catalog> Remote::refresh() {
  const std::lock_guard one_at_a_time(refresh_mutex_);
  std::shared_ptr<const Catalog> before = catalog();
  const ObjectSizes listed = list(Shelf::tags);
  // A folder that is not mounted must not pass for a remote without tags.
  if (listed.empty()) connect(false);
  Catalog::Records records;
  std::vector<Digest> unknown;
  for (const auto& [name, size] : listed) {
    if (before && before->records().contains(name)) {
      records.emplace(name, before->records().at(name));
    } else {
      unknown.push_back(name);
    }
  }
  std::mutex mutex;
  std::vector<std::string> damage;
  pool_.for_each(unknown.size(), [&](size_t index) {
    const Digest& name = unknown[index];
    try {
      const auto bytes = cache_.get(
          name.hex() + ".tag", [&] { return fetch_whole(Shelf::tags, name, kTagRecordLimit); });
      auto record = std::make_shared<const TagRecord>(
          parse_fetched<TagRecord>(*bytes, url_of(Shelf::tags, name)));
      const std::lock_guard lock(mutex);
      records.emplace(name, std::move(record));
    } catch (const Error& error) {
      if (error.code() == ENOENT) return;  // collected since it was listed
      if (!error.is_damage()) throw;
      const std::lock_guard lock(mutex);
      damage.emplace_back(error.what());
    }
  });
  std::ranges::sort(damage);
  if (before && before->records() == records && before->damage() == damage) return before;
  auto after = std::make_shared<const Catalog>(std::move(records), std::move(damage));
  const std::lock_guard lock(catalog_mutex_);
  return catalog_ = std::move(after);
}

std::shared_ptr<const Catalog> Remote::catalog() const {
  const std::lock_guard lock(catalog_mutex_);
  return catalog_;
}

Buffer Remote::fetch_whole(Shelf shelf, const Digest& name, uint64_t size_limit) {
  Buffer bytes = objects_->get(key_on_shelf(shelf, name), size_limit);
  bytes_fetched_ += bytes.size();
  if (Digest::of(bytes.view()) != name) {
    fail_damaged("{} fails its hash; delete it, and `ckptfs push` from the store that wrote it",
                 url_of(shelf, name));
  }
  return bytes;
}

void Remote::fail_missing(Shelf shelf, const Digest& name) {
  connect(false);
  fail_damaged("{} is missing; `ckptfs push` from a store that has the file puts it back",
               url_of(shelf, name));
}

FileRecord Remote::file_record(const Digest& name) {
  const auto fetch = [&] {
    try {
      return fetch_whole(Shelf::files, name, kFileRecordLimit);
    } catch (const Error& error) {
      if (error.code() != ENOENT) throw;
    }
    fail_missing(Shelf::files, name);
  };
  return parse_fetched<FileRecord>(*cache_.get(name.hex() + ".file", fetch),
                                   url_of(Shelf::files, name));
}

void Remote::cache_file_records(const std::vector<Digest>& names) {
  pool_.for_each(names.size(), [&](size_t index) {
    try {
      if (!cache_.has(names[index].hex() + ".file")) file_record(names[index]);
    } catch (const Error& error) {
      if (!error.is_damage()) throw;
    }
  });
}

Buffer Remote::fetch_range(const Digest& data, Range range) {
  try {
    Buffer bytes = objects_->get_range(key_on_shelf(Shelf::data, data), range);
    bytes_fetched_ += bytes.size();
    return bytes;
  } catch (const Error& error) {
    if (error.code() != ENOENT) throw;
  }
  fail_missing(Shelf::data, data);
}

ObjectSizes Remote::list(Shelf shelf) {
  const ShelfNames names = names_of_shelf(shelf);
  ObjectSizes sizes;
  for (const ObjectInfo& object : objects_->list(names.folder)) {
    if (!object.name.ends_with(names.suffix)) continue;
    const auto name =
        Digest::from_hex(object.name.substr(0, object.name.size() - names.suffix.size()));
    if (name) sizes.emplace(*name, object.size);
  }
  return sizes;
}

void Remote::put(Shelf shelf, const Digest& name, ByteView bytes) {
  objects_->put(key_on_shelf(shelf, name), bytes);
  bytes_sent_ += bytes.size();
  if (shelf == Shelf::data) return;
  // The next push builds on it.
  cache_.get(name.hex() + std::string(names_of_shelf(shelf).suffix), [&] {
    Buffer copy(bytes.size());
    copy_bytes(bytes, copy.data());
    return copy;
  });
}

void Remote::remove(Shelf shelf, const Digest& name) {
  objects_->remove(key_on_shelf(shelf, name));
}

std::string Remote::url_of(Shelf shelf, const Digest& name) const {
  return join_path(url_, key_on_shelf(shelf, name));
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
  const std::lock_guard lock(left_locks_mutex_);
  left_locks_.push_back(std::move(key));
}

void Remote::remove_left_locks() {
  const std::lock_guard lock(left_locks_mutex_);
  if (left_locks_.empty()) return;
  objects_->resume();
  // Its failure is dropped: the lock then expires.
  const std::future<void> removal = std::async(std::launch::async, [this] {
    for (const std::string& key : std::exchange(left_locks_, {})) objects_->remove(key);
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

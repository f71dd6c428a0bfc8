#include "remote/objects/fetch_cache.h"

#include <array>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "store/options.h"

namespace ckptfs::remote {
namespace {

constexpr uint64_t kFetchedMemoryLimit = 96 * kMiB;
constexpr uint64_t kCacheFileUnit = 4 * kKiB;
constexpr size_t kCacheHashBytes = sizeof(uint64_t);
// Saves come first: the cache leaves free a tenth of the disk, up to this much.
constexpr uint64_t kMostRoomForSaves = 16 * kGiB;

// Runs `work` on the cache's folder, whose failures do not matter.
void regardless(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error&) {
    return;
  }
}

}  // namespace

bool FetchCache::Recency::touch(const std::string& name) {
  const auto place = places_.find(name);
  if (place != places_.end()) order_.splice(order_.end(), order_, place->second);
  return place != places_.end();
}

void FetchCache::Recency::add(const std::string& name, uint64_t bytes) {
  erase(name);
  places_.emplace(name, order_.emplace(order_.end(), name, bytes));
  bytes_ += bytes;
}

void FetchCache::Recency::erase(const std::string& name) {
  const auto place = places_.find(name);
  if (place == places_.end()) return;
  bytes_ -= place->second->second;
  order_.erase(place->second);
  places_.erase(place);
}

std::string FetchCache::Recency::take_oldest() {
  std::string name = order_.front().first;
  erase(name);
  return name;
}

void FetchCache::set_disk_limit(uint64_t bytes) {
  const Lock lock(disk_mutex_);
  disk_limit_ = bytes;
  scan_folder();
  shrink_folder(bytes);
}

void FetchCache::shrink(uint64_t bytes) {
  const Lock lock(disk_mutex_);
  scan_folder();
  shrink_folder(disk_.bytes() - std::min(disk_.bytes(), bytes));
}

FetchCache::Fetched FetchCache::get(const std::string& name, const std::function<Buffer()>& fetch) {
  std::promise<Fetched> promise;
  Lock lock(memory_mutex_);
  if (const auto [known, is_new] = in_memory_.try_emplace(name, promise.get_future()); !is_new) {
    const std::shared_future<Fetched> future = known->second;
    memory_.touch(name);
    lock.unlock();
    {
      const Lock disk_lock(disk_mutex_);
      disk_.touch(name);
    }
    return future.get();
  }
  lock.unlock();
  try {
    Fetched bytes = std::make_shared<const Buffer>(read_or_fetch(name, fetch));
    promise.set_value(bytes);
    const Lock again(memory_mutex_);
    memory_.add(name, std::bit_ceil(bytes->size()) + kKiB);
    while (memory_.bytes() > kFetchedMemoryLimit) in_memory_.erase(memory_.take_oldest());
    return bytes;
  } catch (const std::exception&) {
    promise.set_exception(std::current_exception());
    const Lock again(memory_mutex_);
    in_memory_.erase(name);
    throw;
  }
}

bool FetchCache::has(const std::string& name) {
  if (const Lock lock(memory_mutex_); in_memory_.contains(name)) return true;
  const Lock lock(disk_mutex_);
  scan_folder();
  return disk_.touch(name);
}

void FetchCache::forget(const std::string& name, bool in_memory_too) {
  if (const Lock lock(memory_mutex_); in_memory_too && memory_.touch(name)) {
    memory_.erase(name);
    in_memory_.erase(name);
  }
  const Lock lock(disk_mutex_);
  if (!disk_.touch(name)) return;
  disk_.erase(name);
  regardless([&] { os_.remove(join_path(folder_, name)); });
}

Buffer FetchCache::read_or_fetch(const std::string& name, const std::function<Buffer()>& fetch) {
  if (folder_.empty()) return fetch();
  std::optional<Buffer> bytes;
  regardless([&] { bytes = read_file(name); });
  if (bytes) return std::move(*bytes);
  Buffer fetched = fetch();
  regardless([&] { write_file(name, fetched.view()); });
  return fetched;
}

// A file is its bytes and their hash. It is never synced, so a crash may tear it.
std::optional<Buffer> FetchCache::read_file(const std::string& name) {
  {
    const Lock lock(disk_mutex_);
    scan_folder();
    if (!disk_.touch(name)) return std::nullopt;
  }
  const auto file = os_.open(join_path(folder_, name), Os::Open::read);
  if (file->size() < kCacheHashBytes) return std::nullopt;
  Buffer bytes(file->size() - kCacheHashBytes);
  std::array<uint8_t, kCacheHashBytes> hash{};
  file->read(0, bytes.span());
  file->read(bytes.size(), hash);
  if (load<uint64_t>(hash.data()) != hash64(bytes.view(), hash64(name))) return std::nullopt;
  return bytes;
}

void FetchCache::write_file(const std::string& name, ByteView bytes) {
  const uint64_t charge =
      divide_up(bytes.size() + kCacheHashBytes, kCacheFileUnit) * kCacheFileUnit;
  os_.make_directory(folder_);
  const DiskSpace space = os_.space(folder_);
  const uint64_t kept_free =
      2 * disk_reserve(space) + std::min(space.total / 10, kMostRoomForSaves);
  std::unique_ptr<File> file;
  {
    const Lock lock(disk_mutex_);
    const uint64_t usable = disk_.bytes() + space.available;
    const uint64_t limit = std::min(disk_limit_, usable - std::min(usable, kept_free));
    shrink_folder(limit - std::min(limit, charge));
    if (charge > limit) return;
    file = os_.open(join_path(folder_, name), Os::Open::replace);
    disk_.add(name, charge);
  }
  std::array<uint8_t, kCacheHashBytes> hash{};
  store(hash.data(), hash64(bytes, hash64(name)));
  file->write(0, bytes);
  file->write(bytes.size(), hash);
}

void FetchCache::scan_folder() {
  if (std::exchange(scanned_, true) || folder_.empty()) return;
  regardless([&] {
    disk_mutex_.assume_held();
    for (const std::string& name : os_.list(folder_)) {
      disk_.add(name, os_.disk_usage(join_path(folder_, name)));
    }
  });
}

void FetchCache::shrink_folder(uint64_t limit) {
  while (disk_.bytes() > limit) {
    const std::string oldest = join_path(folder_, disk_.take_oldest());
    regardless([&] { os_.remove(oldest); });
  }
}

}  // namespace ckptfs::remote

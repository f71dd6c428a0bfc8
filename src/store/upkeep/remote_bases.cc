#include "store/upkeep/remote_bases.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "store/packing/signature.h"

namespace ckptfs {
namespace {

// Packing waits this long for bases, and longer for each byte of them that is fetched or packed.
constexpr auto kWaitForBases = std::chrono::seconds(10);
constexpr auto kWaitPerByte = std::chrono::nanoseconds(200);
constexpr auto kLongestStall = std::chrono::seconds(60);
constexpr auto kWaitBetweenChecks = std::chrono::milliseconds(100);
// A base must precede this part of the new file, and be at most so many times its size.
constexpr uint64_t kLeastShareOfFollower = 8;
constexpr uint64_t kMostTimesFollower = 16;

size_t common_ending(std::string_view a, std::string_view b) {
  return std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin();
}

}  // namespace

RemoteBases::RemoteBases(Core& core, BlockLock& lock, Packer& packer)
    : core_(core), lock_(lock), packer_(packer) {
  if (core.options.read_only || !core.options.background || !core.remote_files) return;
  copying_.start(0, [this] {
    serve_requests();
    return 60 * kSecond;
  });
}

std::vector<ContentId> RemoteBases::prepare(std::vector<ContentId> staged,
                                            const std::function<void()>& check) {
  if (core_.remote_reads.loaded().empty()) return staged;
  std::set<ContentId> followers;
  std::erase_if(staged, [&](ContentId id) {
    // A file that is closed from now on has not had its turn here.
    if (const auto held = core_.contents.find_held(id); held && held->is_open()) return true;
    const auto row = content_table::staged_row(*core_.index.read(), id);
    if (row && row->parent == 0 && row->overlay.size >= kSmallestRemoteBase) followers.insert(id);
    return false;
  });
  const std::vector<ContentId> all_staged = core_.contents.staged();

  Lock lock(mutex_);
  std::erase_if(served_, [&](ContentId id) { return !std::ranges::binary_search(all_staged, id); });
  for (const ContentId id : served_) followers.erase(id);
  if (followers.empty()) return staged;
  if (requests_.empty()) deadline_ = Condition::Clock::now() + kWaitForBases;
  requests_.insert(followers.begin(), followers.end());
  while (true) {
    lock.unlock();
    check();
    core_.options.background ? copying_.wake() : serve_requests();
    lock.lock();
    for (const ContentId id : served_) followers.erase(id);
    if (requests_.empty()) return staged;
    if (followers.empty() || Condition::Clock::now() >= deadline_) return staged;
    served_one_.wait_until(lock, Condition::Clock::now() + kWaitBetweenChecks);
  }
}

void RemoteBases::serve_requests() {
  const Lock one_at_a_time(serving_);
  while (!copying_.is_stopping()) {
    Lock lock(mutex_);
    if (requests_.empty()) return;
    const ContentId follower = *requests_.begin();
    lock.unlock();
    try {
      copy_bases_of(follower);
    } catch (const std::exception& failure) {
      log_info(fmt::format("a new file gets no base from the remote: {}", failure.what()));
    }
    lock.lock();
    requests_.erase(follower);
    served_.insert(follower);
    served_one_.notify_all();
  }
}

void RemoteBases::note_progress(uint64_t bytes) {
  if (copying_.is_stopping()) fail(ECANCELED, "the store is closing");
  const Lock lock(mutex_);
  deadline_ += static_cast<int64_t>(bytes) * kWaitPerByte;
  deadline_ = std::min(deadline_, Condition::Clock::now() + kLongestStall);
}

void RemoteBases::copy_bases_of(ContentId follower) {
  const std::shared_ptr<Content> content = core_.contents.open(follower);
  if (!content->staged()) return;
  for (Outline* base : choose_bases(*content)) {
    if (base->is_copied) continue;
    copy(base->id, [&](uint64_t bytes) {
      if (!content->staged()) fail(ECANCELED, "fetching it took too long");
      note_progress(bytes);
    });
    base->is_copied = true;
  }
}

// Those that have been copied stay among them, so that later saves do not fetch the next best.
std::vector<RemoteBases::Outline*> RemoteBases::loaded_files() {
  const std::vector<ContentId> loaded = core_.remote_reads.loaded();
  std::erase_if(outlines_, [&](auto& one) { return std::ranges::count(loaded, one.first) == 0; });
  std::vector<Outline*> files;
  for (const ContentId id : loaded) {
    if (const auto known = outlines_.find(id);
        known != outlines_.end() && known->second.is_copied) {
      files.push_back(&known->second);
      continue;
    }
    const std::optional<std::string> path = core_.read().path_of_content(id);
    if (!path) {
      core_.remote_reads.forget(id);
      continue;
    }
    if (!outlines_.contains(id)) {
      note_progress(0);
      const std::shared_ptr<Content> content = core_.contents.open(id);
      Outline outline{id, content->size(), *path};
      try {
        if (content->flaw() != Flaw::none) continue;
        for (const RegionKeys& keys : keys_of(content->layout()->regions)) {
          outline.keys.insert(keys.begin(), keys.end());
        }
      } catch (const Error& error) {
        if (!error.is_damage()) throw;
        continue;
      }
      outline.keys.erase(0);
      outlines_.emplace(id, std::move(outline));
    }
    files.push_back(&outlines_.at(id));
  }
  return files;
}

std::vector<RemoteBases::Outline*> RemoteBases::choose_bases(const Content& follower) {
  const std::string path = core_.read().path_of_content(follower.id()).value_or("");
  std::vector<Outline*> files = loaded_files();
  std::erase_if(files,
                [&](auto* file) { return file->size / kMostTimesFollower > follower.size(); });
  // Each rank's file has the same tensors, so the name goes before the time of reading. Only whole
  // names count, since digits may be those of a step.
  std::ranges::stable_sort(files, std::greater(), [&](const Outline* file) {
    const std::string own = "/" + path;
    return std::ranges::count(own.substr(own.size() - common_ending(own, "/" + file->path)), '/');
  });
  const auto layout = follower.layout();
  const std::vector<RegionKeys> keys = keys_of(layout->regions);
  std::vector<bool> has_base(keys.size());
  std::vector<Outline*> bases;
  for (Outline* file : files) {
    if (keys.empty() && without_digits(base_name(file->path)) == without_digits(base_name(path)))
      return {file};
    std::vector<bool> with_this = has_base;
    uint64_t gain = 0;
    for (size_t i = 0; i < keys.size(); ++i) {
      const auto is_there = [&](uint32_t key) { return file->keys.contains(key); };
      if (has_base[i] || std::ranges::none_of(keys[i], is_there)) continue;
      with_this[i] = true;
      gain += layout->regions[i].size;
    }
    if (gain < std::min(follower.size(), file->size) / kLeastShareOfFollower) continue;
    has_base = std::move(with_this);
    bases.push_back(file);
  }
  return bases;
}

// No inode has the copy until it is packed, so one that fails is simply collected.
void RemoteBases::copy(ContentId remote, const Heartbeat& heartbeat) {
  const std::shared_ptr<Content> original = core_.contents.open(remote);
  const Bytes reference = core_.read().content(remote).value_or(ContentInfo()).reference;
  const DiskSpace space = core_.space();
  if (space.available < disk_reserve(space) + core_.contents.backlog() + 2 * original->size()) {
    fail(ENOSPC, "the disk has no room for it");
  }
  const Progress keep_waiting = [&](uint64_t, uint64_t) { heartbeat(0); };
  std::shared_ptr<Content> local;
  {
    const BlockLock::Hold no_collection(lock_, keep_waiting);
    ContentId id = 0;
    core_.index.write(
        [&](Db& db) { id = Contents::insert_prefix(db, *original, original->size(), false); });
    local = core_.contents.open(id);
  }
  local->staged()->copy_parent(heartbeat);
  {
    const BlockLock::Hold hold(lock_, keep_waiting);
    const std::vector<ContentId> ids{local->id()};
    const std::shared_ptr<void> insisting = packer_.insist_on(ids);
    packer_.pack(ids, heartbeat);
    const std::vector<Error> failures = packer_.failures(ids);
    packer_.forget_failures(ids);  // They must not fail a sync.
    if (!failures.empty()) throw Error(failures.front());
  }
  const std::shared_ptr<const Manifest> manifest = local->manifest();
  if (!manifest) fail(EAGAIN, "its copy could not be packed");
  std::vector<Ino> holders;
  core_.write([&](Transaction& index) {
    holders = index.holders_of(remote);
    for (const Ino ino : holders) index.set_content(ino, local->id());
  });
  for (const Ino ino : holders) core_.reload_if_open(ino);
  core_.remote_files->note_local_copy(reference, *manifest);
}

}  // namespace ckptfs

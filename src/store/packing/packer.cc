#include "store/packing/packer.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "store/packing/cast_coding.h"
#include "store/packing/pack_batch.h"

namespace ckptfs {
namespace {

constexpr Time kRestAfterFailure = 30 * kSecond;
// A quota can be raised without the disk showing more room.
constexpr Time kLongestWaitForRoom = 3600 * kSecond;

// Looking for casts would decode the blocks that it keeps.
bool is_small_edit(const Content& content) {
  return content.untouched().ranges.total() > content.size() / 2;
}

}  // namespace

std::shared_ptr<Content> Packer::open_if_ready(ContentId id) {
  if (is_resting(id)) return nullptr;
  // An unused one, such as the first part of a copy that has since been completed, is collected.
  const bool is_insisted_on = insisted_.lock()->contains(id);
  if (!is_insisted_on && content_table::is_unused(*core_.index.read(), id)) return nullptr;
  try {
    std::shared_ptr<Content> content = core_.contents.open(id);
    return content->staged() && !content->is_open() ? content : nullptr;
  } catch (const Error& error) {
    if (error.code() != ENOENT) throw;
    return nullptr;
  }
}

void Packer::fetch(const std::vector<ContentId>& staged, const Heartbeat& admit) {
  for (const ContentId id : staged) {
    try {
      const std::shared_ptr<Content> content = open_if_ready(id);
      if (!content || !content->needs_fetch()) continue;
      // The edit that lies directly over the remote file takes its bytes, for all edits above it.
      auto lowest = content->staged();
      while (const auto beneath = lowest->parent()->staged()) lowest = beneath;
      lowest->copy_parent(admit);
    } catch (const std::exception& failure) {
      const Error error = error_from(failure);
      if (error.code() == ECANCELED) throw;
      note_failure(id, error, std::nullopt);
    }
  }
}

std::shared_ptr<void> Packer::insist_on(const std::vector<ContentId>& contents) {
  insisted_.lock()->insert(contents.begin(), contents.end());
  return {nullptr, [this, contents](void*) {
            const auto insisted = insisted_.lock();
            for (const ContentId id : contents) insisted->erase(insisted->find(id));
          }};
}

void Packer::pack(const std::vector<ContentId>& staged, const Heartbeat& heartbeat,
                  const std::function<bool()>& should_stop) {
  const std::vector<ContentId> all_staged = core_.contents.staged();
  std::erase_if(*failures_.lock(), [&](const auto& failure) {
    return !std::ranges::binary_search(all_staged, failure.first);
  });
  std::set<ContentId> searched;
  bool is_stopped = false;
  for (size_t next = 0; next < staged.size() && !is_stopped;) {
    const size_t first = next;
    ContentId current = staged[first];
    const BlockId last_block = core_.index.read()->setting("last_block");
    try {
      PackBatch batch(core_, heartbeat);
      for (; next < staged.size() && !is_stopped; ++next) {
        const ContentId last_added = std::exchange(current, staged[next]);
        const std::shared_ptr<Content> content = open_if_ready(current);
        if (!content || content->needs_fetch() || batch.holds(*content)) {
          current = last_added;
          continue;
        }
        if (!searched.contains(current) && !is_small_edit(*content)) {
          pack_casts(batch, content, searched, current, heartbeat);
        }
        current = content->id();
        batch.add(content, preferred_bases(current), {});
        is_stopped = should_stop && should_stop();
      }
      batch.commit();
    } catch (const std::exception& failure) {
      const Error error = error_from(failure);
      if (error.code() == ECANCELED) throw;
      // The rest of the batch is tried again without the file that it failed on.
      const bool is_news = !is_resting(current);
      note_failure(current, error,
                   block_table::unused_bytes_after(*core_.index.read(), last_block));
      next = is_news ? first : std::max(next, first + 1);
    }
  }
}

void Packer::pack_casts(PackBatch& batch, const std::shared_ptr<Content>& content,
                        std::set<ContentId>& searched, ContentId& current,
                        const Heartbeat& heartbeat) {
  CastPlan plan;
  try {
    plan = plan_casts(core_, content, searched);
  } catch (const Error& error) {
    // A neighbour that cannot be read, or is being rewritten, only takes a saving away.
    if (!error.is_unreadable() && error.code() != ERANGE) throw;
  }
  if (plan.targets.empty()) return;
  const auto add = [&](ContentId id) {
    if (is_resting(id)) return;
    current = id;
    const auto casts = plan.targets.find(id);
    batch.add(core_.contents.open(id), preferred_bases(id),
              casts != plan.targets.end() ? casts->second : CastMatches());
  };
  // Those that came before their masters are coded again, as one that is a master too may.
  std::vector<ContentId> early;
  for (const auto& [id, casts] : plan.targets) {
    const std::shared_ptr<Content> target = core_.contents.open(id);
    if (batch.holds(*target) || target->manifest() || plan.masters.contains(id))
      early.push_back(id);
  }
  for (const auto& [id, file] : plan.masters) add(id);
  for (const auto& [id, casts] : plan.targets) add(id);
  if (!early.empty()) batch.commit();
  for (const ContentId id : early) {
    current = id;
    const std::shared_ptr<Content> target = core_.contents.open(id);
    if (target->manifest()) recode_as_casts(core_, *target, plan.targets.at(id), heartbeat);
  }
}

bool Packer::is_due(const Failure& failure) const {
  const Time rested = core_.os().now() - failure.failed_at;
  if (rested < kRestAfterFailure) return false;
  return !failure.error.is_out_of_space() || rested >= kLongestWaitForRoom ||
         core_.space().available >= failure.room_to_retry;
}

bool Packer::is_resting(ContentId content) {
  const auto failures = failures_.lock();
  const auto failure = failures->find(content);
  return failure != failures->end() && !is_due(failure->second);
}

// `wasted_bytes` is what the attempt has left in sealed packs, which collection will free. A fetch
// has none.
void Packer::note_failure(ContentId content, const Error& error,
                          std::optional<uint64_t> wasted_bytes) {
  const std::string path = core_.read().path_of_content(content).value_or("a deleted file");
  const Error named(error.code(), fmt::format("{} is not packed: {}", path, error.what()));
  log_error(named.what());
  // Trimming the index frees a little after every attempt, and that is no reason for another.
  const DiskSpace space = named.is_out_of_space() ? core_.space() : DiskSpace();
  const uint64_t room_to_retry =
      space.available + wasted_bytes.value_or(0) + disk_reserve(space) / 2;
  failures_.lock()->insert_or_assign(
      content, Failure{named, core_.os().now(), room_to_retry, !wasted_bytes});
}

std::vector<Error> Packer::failures(std::vector<ContentId> staged) {
  std::ranges::sort(staged);
  const std::vector<ContentId> still_staged = core_.contents.staged();
  const auto failures = failures_.lock();
  std::vector<Error> errors;
  for (const auto& [id, failure] : *failures) {
    if (std::ranges::binary_search(staged, id) && std::ranges::binary_search(still_staged, id)) {
      errors.push_back(failure.error);
    }
  }
  return errors;
}

void Packer::forget_failures(const std::vector<ContentId>& staged) {
  const auto failures = failures_.lock();
  for (const ContentId id : staged) failures->erase(id);
}

void Packer::forget_lack_of_room() {
  std::erase_if(*failures_.lock(), [](const auto& failure) {
    return failure.second.error.is_out_of_space() && !failure.second.is_of_fetch;
  });
}

Store::BasePreference Packer::prefer_base(Ino target, Ino base) {
  auto preference = std::make_shared<const std::pair<Ino, Ino>>(target, base);
  const auto preferences = preferences_.lock();
  std::erase_if(*preferences, [](const auto& old) { return old.expired(); });
  preferences->emplace_back(preference);
  return preference;
}

std::vector<ContentId> Packer::preferred_bases(ContentId content) {
  std::map<Ino, Ino> base_by_target;
  for (const auto preferences = preferences_.lock(); const auto& weak : *preferences) {
    if (const auto live = weak.lock()) base_by_target[live->first] = live->second;
  }
  if (base_by_target.empty()) return {};
  const IndexView index = core_.read();
  const std::vector<Ino> holders = index.holders_of(content);
  Ino ino = holders.empty() ? 0 : holders.front();
  const std::string path = index.path_of(ino).value_or("");
  while (ino != 0 && !base_by_target.contains(ino)) ino = index.parent_of(ino);
  const std::optional<Inode> base = index.find(ino == 0 ? 0 : base_by_target[ino]);
  if (!base) return {};
  std::vector<ContentId> bases{base->content};
  index.walk(base->ino, [&](const std::string& other, const Inode& inode) {
    // Only so many are looked at, so namesakes go first.
    const bool is_namesake = base_name(other) == base_name(path);
    bases.insert(is_namesake ? bases.begin() : bases.end(), inode.content);
  });
  std::erase_if(bases, [&](ContentId id) { return id == 0 || id == content; });
  return bases;
}

}  // namespace ckptfs

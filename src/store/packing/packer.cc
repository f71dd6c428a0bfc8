#include "store/packing/packer.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "store/names/history.h"
#include "store/names/names.h"
#include "store/packing/cast_coding.h"
#include "store/packing/pack_batch.h"

namespace ckptfs {
namespace {

constexpr Time kRestAfterFailure = 30 * kSecond;
// A quota can be raised without the disk showing more room.
constexpr Time kLongestWaitForRoom = 3600 * kSecond;

// Such as the first part of a copy that has since been completed. Collection takes it.
bool is_abandoned(Db& db, ContentId content) {
  return db.number(
             "SELECT EXISTS (SELECT 1 FROM inodes WHERE content = ?1) OR "
             "EXISTS (SELECT 1 FROM contents WHERE staged AND parent = ?1)",
             {content}) == 0;
}

// What an attempt that failed midway has left in sealed packs, which collection will free.
uint64_t unused_block_bytes(Db& db, BlockId after) {
  return db.number("SELECT sum(stored) FROM blocks WHERE uses = 0 AND id > ?", {after});
}

// Looking for casts would decode the blocks that it keeps.
bool is_small_edit(const Content& content) {
  return content.untouched().ranges.total() > content.size() / 2;
}

}  // namespace

void Packer::pack(const Heartbeat& heartbeat, bool retry) {
  const std::vector<ContentId> staged = core_.contents.staged();
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(failures_, [&](const auto& failure) {
      return retry || !std::ranges::binary_search(staged, failure.first);
    });
  }
  std::set<ContentId> searched;
  for (size_t next = 0; next < staged.size();) {
    const size_t first = next;
    ContentId blamed = staged[first];
    const BlockId last_block = core_.index.read()->setting("last_block");
    try {
      PackBatch batch(core_, heartbeat);
      for (; next < staged.size() && !batch.is_due(); ++next) {
        if (is_resting(staged[next]) || is_abandoned(*core_.index.read(), staged[next])) continue;
        blamed = staged[next];
        const std::shared_ptr<Content> content = core_.contents.open(blamed);
        if (content->manifest() || content->is_open()) continue;
        if (!searched.contains(blamed) && !is_small_edit(*content)) {
          pack_casts(batch, content, searched, heartbeat);
        }
        batch.add(content, preferred_bases(blamed), {});
      }
      batch.commit();
      const std::lock_guard lock(mutex_);
      for (size_t i = first; i < next; ++i) {
        const auto old = failures_.find(staged[i]);
        if (old != failures_.end() && is_due(old->second)) failures_.erase(old);
      }
    } catch (const Error& error) {
      if (error.code() == ECANCELED) throw;
      // The rest of the batch is tried again without the file that it failed on.
      const bool is_news = !is_resting(blamed);
      note_failure(blamed, error, unused_block_bytes(*core_.index.read(), last_block));
      next = is_news ? first : std::max(next, first + 1);
    }
  }
}

void Packer::pack_casts(PackBatch& batch, const std::shared_ptr<Content>& content,
                        std::set<ContentId>& searched, const Heartbeat& heartbeat) {
  CastPlan plan;
  try {
    plan = plan_casts(core_, content, searched);
  } catch (const Error& error) {
    // A neighbour that is damaged, or is being rewritten, only takes a saving away.
    if (!error.is_damage() && error.code() != ERANGE) throw;
  }
  if (plan.targets.empty()) return;
  const auto add = [&](ContentId id) {
    if (is_resting(id)) return;
    const auto casts = plan.targets.find(id);
    batch.add(core_.contents.open(id), preferred_bases(id),
              casts != plan.targets.end() ? casts->second : CastMatches());
    batch.commit();
  };
  batch.commit();
  for (const auto& [id, file] : plan.masters) add(id);
  for (const auto& [id, casts] : plan.targets) {
    add(id);
    // It may have been packed before its masters came.
    const std::shared_ptr<Content> target = core_.contents.open(id);
    if (target->manifest()) recode_as_casts(core_, *target, casts, heartbeat);
  }
}

bool Packer::is_due(const Failure& failure) const {
  const Time rested = core_.os().now() - failure.failed_at;
  if (rested < kRestAfterFailure) return false;
  return !failure.error.is_out_of_space() || rested >= kLongestWaitForRoom ||
         core_.os().space(core_.folder.path()).available >= failure.room_to_retry;
}

bool Packer::is_resting(ContentId content) {
  const std::lock_guard lock(mutex_);
  const auto failure = failures_.find(content);
  return failure != failures_.end() && !is_due(failure->second);
}

void Packer::note_failure(ContentId content, const Error& error, uint64_t wasted_bytes) {
  const std::string path =
      history::path_of_content(*core_.index.read(), content).value_or("a deleted file");
  const Error named(error.code(), fmt::format("{} is not packed: {}", path, error.what()));
  log_error(named.what());
  // Trimming the index frees a little after every attempt, and that is no reason for another.
  const DiskSpace space =
      named.is_out_of_space() ? core_.os().space(core_.folder.path()) : DiskSpace();
  const uint64_t room_to_retry = space.available + wasted_bytes + Core::reserve(space) / 2;
  const std::lock_guard lock(mutex_);
  failures_.insert_or_assign(content, Failure{named, core_.os().now(), room_to_retry});
}

std::vector<Error> Packer::failures() {
  const std::vector<ContentId> staged = core_.contents.staged();
  const std::lock_guard lock(mutex_);
  std::vector<Error> errors;
  for (const auto& [content, failure] : failures_) {
    if (std::ranges::binary_search(staged, content)) errors.push_back(failure.error);
  }
  return errors;
}

void Packer::prefer_base(Ino target, Ino base) {
  const std::lock_guard lock(mutex_);
  base_by_target_[target] = base;
}

std::vector<ContentId> Packer::preferred_bases(ContentId content) {
  const std::lock_guard lock(mutex_);
  if (base_by_target_.empty()) return {};
  const auto db = core_.index.read();
  Ino ino = db->number("SELECT id FROM inodes WHERE content = ?", {content});
  const std::string path = names::path_of(*db, ino).value_or("");
  while (ino != 0 && !base_by_target_.contains(ino)) ino = names::parent_of(*db, ino);
  const std::optional<Inode> base = names::find(*db, ino == 0 ? 0 : base_by_target_[ino]);
  if (!base) return {};

  std::vector<ContentId> bases{base->content};
  names::walk(*db, base->ino, [&](const std::string& other, const Inode& inode) {
    // Only so many are looked at, so namesakes go first.
    const bool is_namesake = base_name(other) == base_name(path);
    bases.insert(is_namesake ? bases.begin() : bases.end(), inode.content);
  });
  std::erase_if(bases, [&](ContentId id) { return id == 0 || id == content; });
  return bases;
}

}  // namespace ckptfs

#include "remote/incoming.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/subpath.h"
#include "store/names/names.h"

namespace ckptfs::remote {
namespace {

class IncomingSurvey {
 public:
  IncomingSurvey(Db& db, uint64_t remote, const Catalog& catalog, Intake intake)
      : db_(db), catalog_(catalog), intake_(intake), agreements_(ledger::agreements(db, remote)) {}

  Incoming run(const std::string& top) && {
    for (const auto& [path, live] : catalog_.paths()) {
      if (path_below(top, path)) add_path(path, catalog_.versions_at(path));
    }
    for (auto& [path, tag] : tags_) incoming_.tags.push_back(std::move(tag));
    std::ranges::stable_sort(incoming_.tags, {}, &IncomingTag::written);
    // A record that cannot be read may still hold any of them.
    if (intake_ == Intake::follow && catalog_.damage().empty()) find_withdrawn();
    return std::move(incoming_);
  }

 private:
  std::optional<LocalEntry> local_at(const std::string& path) {
    const std::optional<Inode> inode = names::resolve(db_, path);
    return inode ? std::optional(describe_local(db_, path, *inode, agreements_)) : std::nullopt;
  }

  bool was_agreed(const std::string& path, const Digest& version) const {
    const auto known = agreements_.find(path);
    return known != agreements_.end() && known->second.version == version;
  }

  static bool is_here(const LocalEntry& local, const Entry& entry) {
    const bool are_folders = entry.kind == Entry::Kind::folder && S_ISDIR(local.inode.mode);
    return are_folders || local.has_version(entry.version);
  }

  void add_path(const std::string& path, std::vector<LiveEntry> versions) {
    const std::optional<LocalEntry> local = local_at(path);
    const auto is_agreed = [&](const LiveEntry& live) { return was_agreed(path, live->version); };
    if (local && local->is_staged && intake_ == Intake::follow) {
      incoming_.has_postponed |= !std::ranges::all_of(versions, is_agreed);
      return;
    }
    if (!local && intake_ == Intake::follow && std::ranges::any_of(versions, is_agreed)) return;

    auto holder = std::ranges::find_if(
        versions, [&](const LiveEntry& live) { return local && is_here(*local, *live.entry); });
    const bool is_replaceable = !local || (local->is_as_agreed() && !S_ISDIR(local->inode.mode));
    if (holder == versions.end() && is_replaceable) holder = versions.begin();
    if (holder != versions.end()) {
      arrive(path, *holder, local);
      versions.erase(holder);
    } else if (std::erase_if(versions, is_agreed) > 0) {
      incoming_.kept.push_back(path);
    }
    add_conflicts(path, versions);
  }

  void add_conflicts(const std::string& path, const std::vector<LiveEntry>& versions) {
    Conflict conflict{path};
    for (const LiveEntry& live : versions) {
      const std::string beside = conflict_path(path, live->version);
      conflict.others.push_back(beside);
      const std::optional<LocalEntry> local = local_at(beside);
      const bool was_deleted = intake_ == Intake::follow && was_agreed(beside, live->version);
      if (local ? is_here(*local, *live.entry) : !was_deleted) arrive(beside, live, local);
    }
    if (!versions.empty()) incoming_.conflicts.push_back(std::move(conflict));
  }

  void arrive(const std::string& path, const LiveEntry& live,
              const std::optional<LocalEntry>& local) {
    Arrival arrival{.path = path, .entry = live.entry};
    if (local) {
      arrival.occupant = local->inode;
      // A mended file may have a new record.
      const bool is_stand_in =
          local->reference && (intake_ == Intake::pull || local->reference->file != live->file);
      arrival.is_here = is_here(*local, *live.entry) && !is_stand_in;
      const ledger::Agreement* known = local->agreement;
      if (arrival.is_here && was_agreed(path, live->version) &&
          known->content == local->inode.content && !(known->borrowed && intake_ == Intake::pull)) {
        return;
      }
    }
    IncomingTag& tag = tags_[*live.tag];
    tag.path = *live.tag;
    tag.written = std::max(tag.written, live->mtime);
    tag.arrivals.push_back(std::move(arrival));
  }

  void find_withdrawn() {
    for (const auto& [path, agreement] : agreements_) {
      if (!agreement.borrowed || !catalog_.at(path).empty()) continue;
      const std::string_view original = path_in_conflict(path, agreement.version);
      const auto is_listed = [&, &beside = path](const Conflict& conflict) {
        return conflict.path == original && std::ranges::count(conflict.others, beside) > 0;
      };
      if (original.empty() || std::ranges::none_of(incoming_.conflicts, is_listed)) {
        incoming_.withdrawn.push_back(path);
      }
    }
    std::ranges::reverse(incoming_.withdrawn);
  }

  Db& db_;
  const Catalog& catalog_;
  const Intake intake_;
  const ledger::Agreements agreements_;
  std::map<std::string, IncomingTag> tags_;
  Incoming incoming_;
};

}  // namespace

Incoming survey_incoming(Db& db, uint64_t remote, const Catalog& catalog, const std::string& top,
                         Intake intake) {
  return IncomingSurvey(db, remote, catalog, intake).run(top);
}

}  // namespace ckptfs::remote

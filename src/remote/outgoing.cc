#include "remote/outgoing.h"

#include <sys/stat.h>

#include <algorithm>
#include <limits>

#include "base/text.h"
#include "ops/checkpoint_names.h"
#include "ops/checkpoints.h"
#include "ops/draft.h"
#include "store/names/names.h"
#include "store/store.h"

namespace ckptfs::remote {
namespace {

enum class Standing : uint8_t { changed, present, not_ours };

Standing standing_of(const LocalEntry& local, const Catalog* catalog) {
  const Entry& entry = local.entry;
  if (!local.obstacle.empty()) return Standing::changed;
  // A borrowed file that was saved anew with equal bytes is this store's to push and to mend.
  const bool is_untouched = local.is_as_agreed() && local.agreement->content == local.inode.content;
  if (catalog == nullptr ? local.is_as_agreed() : is_untouched && local.agreement->borrowed) {
    return Standing::not_ours;
  }
  if (catalog == nullptr) return Standing::changed;
  if (catalog->has(entry.path, entry.version)) return Standing::present;
  // Either the remote has moved on since, or this is a copy of its other version of a path.
  const bool is_remotes = !catalog->at(entry.path).empty() ||
                          catalog->has(path_in_conflict(entry.path, entry.version), entry.version);
  return local.is_as_agreed() && is_remotes ? Standing::not_ours : Standing::changed;
}

// Logs stay open, and are no part of the checkpoint that they lie in.
bool is_log_path(std::string_view path) {
  return ops::is_log_file_name(base_name(path)) ||
         std::ranges::any_of(split(parent_path(path), '/'), ops::is_log_folder_name);
}

// What a killed writer left under a temporary name. It stays when the tag is saved again.
bool is_left_by_kill(const LocalEntry& local) {
  const std::string_view name = base_name(local.entry.path);
  return !local.is_staged && (ops::is_safetensors_temporary(name) || ops::final_name_of(name));
}

bool is_pointer_to_tag(const LocalEntry& local) {
  return local.entry.kind == Entry::Kind::link ||
         (local.entry.has_data() && base_name(local.entry.path).starts_with("latest"));
}

std::vector<LocalEntry> local_entries_under(Db& db, const std::string& top,
                                            const ledger::Agreements& agreements) {
  const std::optional<Inode> root = names::resolve(db, top);
  if (!root) fail(ENOENT, "the store has no {}", top);
  std::vector<LocalEntry> entries;
  const auto add = [&](const std::string& path, const Inode& inode) {
    const bool has_form = S_ISDIR(inode.mode) || S_ISREG(inode.mode) || S_ISLNK(inode.mode);
    if (path.empty() || !has_form || std::ranges::any_of(split(path, '/'), ops::is_draft_name)) {
      return;
    }
    entries.push_back(describe_local(db, path, inode, agreements));
  };
  add(top, *root);
  names::walk(db, root->ino, [&](const std::string& path, const Inode& inode) {
    add(join_path(top, path), inode);
  });
  return entries;
}

class TagSorter {
 public:
  TagSorter(std::set<std::string, std::less<>> checkpoints, std::vector<Unpushed>& held)
      : checkpoints_(std::move(checkpoints)), held_(held) {}

  void add(LocalEntry local, Standing standing) {
    const std::string& path = local.entry.path;
    Group& group = group_of(local.entry);
    group.has_files |= local.entry.kind != Entry::Kind::folder;
    const std::string_view inside = std::string_view(path).substr(group.tag.path.size());
    const bool is_log = is_log_path(inside);
    const bool is_part = !is_log && local.entry.kind != Entry::Kind::folder;
    if (is_part) group.begun = std::min(group.begun, local.inode.mtime);
    if (!local.obstacle.empty()) {
      if (!group.tag.is_checkpoint || is_log) {
        held_.push_back({path, local.entry.size, "it " + local.obstacle});
        return;
      }
      if (is_left_by_kill(local)) {
        group.leftovers.push_back(std::move(local));
        return;
      }
      group.obstacle = fmt::format("{} {}", base_name(path), local.obstacle);
    } else if (is_part && ops::is_state_name(base_name(path))) {
      group.state_written = std::max(group.state_written, local.inode.mtime);
    }
    if (standing == Standing::changed) {
      Time& change = is_log ? group.log_change : group.tag.last_change;
      change = std::max(change, local.inode.ctime);
      group.written = std::max(group.written, local.inode.mtime);
      group.tag.changed.push_back(std::move(local));
    } else if (standing == Standing::present) {
      group.tag.present.push_back(std::move(local));
    }
  }

  // Bases go before their deltas, and files such as `latest` after what they name.
  std::vector<OutgoingTag> finish() && {
    std::vector<Group*> order;
    for (auto& [path, group] : groups_) order.push_back(&group);
    std::ranges::stable_sort(order, {}, [](const Group* group) {
      return std::pair(!group->tag.is_checkpoint, group->written);
    });
    std::vector<OutgoingTag> tags;
    for (Group* group : order) {
      if (group->tag.is_checkpoint && !group->has_files && !group->tag.changed.empty()) {
        group->obstacle = "it is empty";
      }
      judge_leftovers(*group);
      if (group->tag.last_change == 0) group->tag.last_change = group->log_change;
      if (!group->tag.is_checkpoint) note_named(group->tag);
      if (group->obstacle.empty()) {
        tags.push_back(std::move(group->tag));
      } else {
        held_.push_back({group->tag.path, group->tag.changed_bytes(), group->obstacle});
      }
    }
    return tags;
  }

 private:
  struct Group {
    OutgoingTag tag;
    std::string obstacle;
    bool has_files = false;
    Time written = 0;
    Time begun = std::numeric_limits<Time>::max();
    Time state_written = 0;
    Time log_change = 0;
    std::vector<LocalEntry> leftovers;
  };

  // One holds back only itself once state has been saved after it.
  void judge_leftovers(Group& group) {
    for (LocalEntry& left : group.leftovers) {
      if (left.inode.mtime < group.state_written) {
        held_.push_back({left.entry.path, left.entry.size, "it " + left.obstacle});
      } else {
        group.obstacle = fmt::format("{} {}", base_name(left.entry.path), left.obstacle);
        group.tag.changed.push_back(std::move(left));
      }
    }
  }

  // A pointer is taken to name the last checkpoint beside it that was begun before it.
  void note_named(OutgoingTag& loose) {
    Time pointed = 0;
    for (const LocalEntry& local : loose.changed) {
      if (is_pointer_to_tag(local)) pointed = std::max(pointed, local.inode.mtime);
    }
    if (pointed == 0) return;
    const Group* named = nullptr;
    for (const auto& [path, group] : groups_) {
      if (!group.tag.is_checkpoint || parent_path(path) != loose.path || group.begun > pointed ||
          (named != nullptr && named->begun > group.begun)) {
        continue;
      }
      named = &group;
      loose.named = path;
    }
    if (named != nullptr && !named->obstacle.empty()) loose.hold_pointers(held_);
  }

  Group& group_of(const Entry& entry) {
    std::string_view path = entry.path;
    while (!path.empty() && !checkpoints_.contains(path)) path = parent_path(path);
    const bool is_checkpoint = checkpoints_.contains(path);
    if (!is_checkpoint) {
      path = entry.kind == Entry::Kind::folder ? entry.path : parent_path(entry.path);
    }
    Group& group = groups_[std::string(path)];
    group.tag.path = path;
    group.tag.is_checkpoint = is_checkpoint;
    return group;
  }

  const std::set<std::string, std::less<>> checkpoints_;
  std::vector<Unpushed>& held_;
  std::map<std::string, Group> groups_;
};

}  // namespace

uint64_t OutgoingTag::changed_bytes() const {
  uint64_t bytes = 0;
  for (const LocalEntry& local : changed) bytes += local.entry.size;
  return bytes;
}

void OutgoingTag::hold_pointers(std::vector<Unpushed>& held) {
  std::erase_if(changed, [&](const LocalEntry& local) {
    if (!is_pointer_to_tag(local)) return false;
    held.push_back({local.entry.path, local.entry.size, "it waits for " + named});
    return true;
  });
}

Outgoing survey_outgoing(Tree& tree, uint64_t remote, const Catalog* catalog,
                         const std::string& top, Grouping grouping) {
  Outgoing outgoing;
  std::vector<LocalEntry> entries;
  {
    const auto db = tree.store().index.read();
    outgoing.agreements = ledger::agreements(*db, remote);
    entries = local_entries_under(*db, top, outgoing.agreements);
  }
  const bool has_news = std::ranges::any_of(entries, [&](const LocalEntry& local) {
    return standing_of(local, catalog) == Standing::changed;
  });
  std::set<std::string, std::less<>> checkpoints;
  if (has_news && grouping == Grouping::by_checkpoint) {
    for (std::string& path : ops::checkpoint_paths(tree)) checkpoints.insert(std::move(path));
  }
  TagSorter sorter(std::move(checkpoints), outgoing.held);
  for (LocalEntry& local : entries) {
    const Standing standing = standing_of(local, catalog);
    sorter.add(std::move(local), standing);
  }
  outgoing.tags = std::move(sorter).finish();
  return outgoing;
}

}  // namespace ckptfs::remote

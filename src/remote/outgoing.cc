#include "remote/outgoing.h"

#include <sys/stat.h>

#include <algorithm>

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
  if (local.is_as_agreed() && (catalog == nullptr || local.agreement->borrowed)) {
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
    if (!local.obstacle.empty()) {
      if (!group.tag.is_checkpoint || is_log_path(inside)) {
        held_.push_back({path, local.entry.size, "it " + local.obstacle});
        return;
      }
      group.obstacle = fmt::format("{} {}", base_name(path), local.obstacle);
    }
    if (standing == Standing::changed) {
      group.tag.last_change = std::max(group.tag.last_change, local.inode.ctime);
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
  };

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

Outgoing survey_outgoing(Tree& tree, uint64_t remote, const Catalog* catalog,
                         const std::string& top) {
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
  if (has_news) {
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

#include "remote/sync/incoming.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/subpath.h"
#include "base/text.h"
#include "remote/read/reference.h"

namespace ckptfs::remote {
namespace {

using Node = SharedFolder::Node;

class Reconciler {
 public:
  Reconciler(Store& store, TreeEdit& edit, const Merged& merged, const Arrivals& arrivals)
      : store_(store), edit_(edit), merged_(merged), arrivals_(arrivals) {}

  Paths run(const Paths& paths) {
    edit_.raise_feed_time(merged_.catalog->newest());
    for (const FeedEntry& entry : edit_.feed(merged_.until)) {
      if (entry.source == merged_.remote) continue;
      for (const std::string& path : {entry.path, entry.target}) {
        if (!path.empty()) recent_.push_back(path);
      }
    }
    edit_.act_for(merged_.remote);
    for (const std::string& path : paths) add(path);
    // Steps may add paths further on, which a set's iterator then comes to.
    for (const std::string& path : work_) {
      if (const Node* node = merged_.folder->find(path))
        attempt(path, [&] { return place(path, *node); });
    }
    std::for_each(work_.rbegin(), work_.rend(), [&](const std::string& path) {
      if (merged_.folder->find(path) == nullptr) attempt(path, [&] { return clear(path); });
    });
    for (const auto& [ino, mtime] : folder_times_) {
      if (!edit_.get(ino).frozen) edit_.set_mtime(ino, mtime);
    }
    edit_.act_for(0);
    revive();
    return std::move(waiting_);
  }

 private:
  void add(std::string_view path) {
    while (!path.empty() && work_.emplace(path).second) path = parent_path(path);
  }

  void add_all_below(const std::string& path, Ino folder) {
    edit_.walk(folder, [&](const std::string& inner, const Inode&) {
      work_.insert(join_path(path, inner));
    });
  }

  // Whether a change here since the merge bears on what is at `path`.
  bool has_just_changed(const std::string& path) const {
    return std::ranges::any_of(
        recent_, [&](const std::string& changed) { return path_below(changed, path).has_value(); });
  }

  template <typename Step>
  void attempt(const std::string& path, const Step& step) {
    if (has_just_changed(path) || !step()) waiting_.insert(path);
  }

  // Whether the merged folder has this inode at that path.
  bool belongs_at(Ino ino, const std::string& path) const {
    return std::ranges::any_of(edit_.puts_of(ino), [&](const FeedEntry& entry) {
      const SharedFolder::Fate* fate = merged_.fate_of(entry.key);
      const bool is_shown = fate != nullptr && (fate->state == SharedFolder::State::live ||
                                                fate->state == SharedFolder::State::set_aside);
      return is_shown && fate->path == path;
    });
  }

  // The paths at which the merged folder has this inode and the tree does not yet.
  Paths places_missing(Ino ino) const {
    Paths missing;
    for (const FeedEntry& entry : edit_.puts_of(ino)) {
      const SharedFolder::Fate* fate = merged_.fate_of(entry.key);
      if (fate == nullptr || fate->state != SharedFolder::State::live) continue;
      if (edit_.resolve(fate->path).value_or(Inode()).ino != ino) missing.insert(fate->path);
    }
    return missing;
  }

  bool has_own_bytes(const Inode& inode) const {
    return inode.content != 0 && !Reference::of(edit_, inode.content);
  }

  // Whether the remote has, or once had, every version that this inode stands for.
  bool is_sent(const Inode& inode) const {
    return std::ranges::all_of(edit_.puts_of(inode.ino), [&](const FeedEntry& entry) {
      return entry.holder == merged_.remote || merged_.catalog->find(entry.key) != nullptr;
    });
  }

  std::optional<Inode> inode_with_key(uint64_t key) const {
    const std::optional<FeedEntry> entry = edit_.feed_entry(key);
    return entry ? edit_.find(entry->ino) : std::nullopt;
  }

  // A name that the inode has and should not, from which it can be renamed.
  std::optional<std::string> spare_name_of(const Inode& inode) const {
    for (std::string& path : edit_.paths_of(inode.ino)) {
      if (!belongs_at(inode.ino, path) && !is_in_draft(path)) return std::move(path);
    }
    return std::nullopt;
  }

  NameAt name_at(const std::string& path) const {
    return {edit_.resolve(parent_path(path)).value().ino, base_name(path)};
  }

  // Trainers choose what to delete by a folder's time, so the changes made here must not show in
  // it.
  void note_change_in(const std::string& path) {
    const Inode folder = edit_.resolve(parent_path(path)).value();
    const Node* node = merged_.folder->find(parent_path(path));
    if (node != nullptr) folder_times_.try_emplace(folder.ino, std::max(folder.mtime, node->mtime));
  }

  bool place(const std::string& path, const Node& node) {
    const std::optional<Inode> folder = edit_.resolve(parent_path(path));
    if (!folder || !S_ISDIR(folder->mode)) return false;
    const std::optional<Inode> occupant = edit_.lookup(folder->ino, base_name(path));
    if (folder->frozen || (occupant && occupant->frozen)) return true;  // A snapshot never changes.
    if (occupant && S_ISDIR(occupant->mode) && node.is_folder())
      return node.op == nullptr || update(*occupant, *node.op);
    if (occupant && !node.is_folder() && belongs_at(occupant->ino, path)) {
      const std::optional<Inode> own = inode_with_key(node.op->key);
      // Otherwise it is this store's unfinished overwrite, which only other readers are spared.
      return !own || own->ino != occupant->ino || update(*occupant, *node.op);
    }
    const std::optional<Inode> own =
        node.op != nullptr ? inode_with_key(node.op->key) : std::nullopt;
    const std::optional<std::string> source = own ? spare_name_of(*own) : std::nullopt;
    if (source && has_just_changed(*source)) return false;
    if (!node.is_folder() && !own && merged_.is_unsent(node.op->key)) return false;
    note_change_in(path);
    const ContentId same_bytes =
        occupant && !node.is_folder() ? content_shared_with(*occupant, *node.op) : 0;
    if (occupant && !make_way(path, *occupant, same_bytes == 0)) return false;
    if (source && !own->frozen && can_rename(*source, path, node)) {
      edit_.rename(name_at(*source), name_at(path), RENAME_NOREPLACE);
      if (node.is_folder()) add_all_below(path, own->ino);
      return update(edit_.get(own->ino), *node.op);
    }
    const bool has_bytes = own && !node.is_folder() && has_own_bytes(*own) &&
                           edit_.feed_entry(node.op->key)->saved >= node.op->saved;
    // An entry that has yet to be pushed must stay as it is.
    if (!node.is_folder() && merged_.is_unsent(node.op->key)) {
      edit_.relink(name_at(path), own->ino);
    } else {
      make(path, node, has_bytes ? own->content : same_bytes);
    }
    return true;
  }

  bool can_rename(const std::string& from, const std::string& to, const Node& node) const {
    if (!edit_.resolve(from)) return false;
    // A folder whose name is in use again stays, and only what belongs elsewhere leaves it.
    return !node.is_folder() || (merged_.folder->find(from) == nullptr && !path_below(from, to));
  }

  // The occupant's content if it has the same bytes, which then need not be fetched; or 0.
  ContentId content_shared_with(const Inode& occupant, const Operation& op) const {
    const std::vector<FeedEntry> puts = edit_.puts_of(occupant.ino);
    const Operation* sent = puts.empty() || merged_.is_unsent(puts[0].key)
                                ? nullptr
                                : merged_.catalog->find(puts[0].key);
    const bool is_same = sent != nullptr && sent->has_bytes_of(op) && sent->flaw == op.flaw &&
                         has_own_bytes(occupant);
    return is_same && sent->saved == puts[0].saved && sent->size == occupant.size ? occupant.content
                                                                                  : 0;
  }

  bool make_way(const std::string& path, const Inode& occupant, bool keeps_version) {
    if (S_ISDIR(occupant.mode)) {
      std::vector<std::string> below{path};
      edit_.walk(occupant.ino, [&](const std::string& inner, const Inode&) {
        below.push_back(join_path(path, inner));
      });
      for (; !below.empty(); below.pop_back()) clear(below.back());
      return !edit_.resolve(path);
    }
    if (const Paths missing = places_missing(occupant.ino); !missing.empty()) {
      // It has been renamed elsewhere, and waits under another name until its turn comes.
      if (!work_.contains(*missing.begin()) || *missing.begin() < path) return false;
      const std::string aside =
          join_path(parent_path(path), fmt::format(".ckptfs-moving-{}", occupant.ino));
      edit_.rename(name_at(path), name_at(aside), RENAME_NOREPLACE);
      waiting_.insert(aside);
      return true;
    }
    if (store_.has_writer(occupant.ino) || (arrivals_.keeps_unsent && !is_sent(occupant)))
      return false;
    edit_.vacate(name_at(path), keeps_version && has_own_bytes(occupant));
    return true;
  }

  // The file leaves its draft without a trace in the history.
  ContentId content_for(const Operation& op) {
    if (!op.has_data()) return 0;
    const auto fetched = arrivals_.fetched.find(op.key);
    if (fetched == arrivals_.fetched.end()) {
      return edit_.add_remote_content(op.size, flaw_for_reader(op),
                                      Reference{merged_.url, op.file, op.size}.serialize());
    }
    if (const auto path = edit_.path_of(fetched->second)) edit_.vacate(name_at(*path), false);
    return edit_.get(fetched->second).content;
  }

  Ino make_inode(const std::string& path, const Operation* op, ContentId content) {
    Inode inode = own_node(op != nullptr ? op->mode() : S_IFDIR | 0755);
    if (op == nullptr) return edit_.make(name_at(path), inode);
    inode.target = op->kind == Operation::Kind::link ? op->target : "";
    inode.content = content != 0 ? content : content_for(*op);
    const Ino ino = edit_.make(name_at(path), inode);
    for (const auto& [name, value] : op->attributes) edit_.set_xattr(ino, name, value);
    edit_.set_mtime(ino, op->mtime);
    return ino;
  }

  void make(const std::string& path, const Node& node, ContentId content) {
    const Ino ino = make_inode(path, node.op, content);
    if (node.is_folder()) folder_times_[ino] = node.mtime;
    if (node.op != nullptr && !merged_.is_unsent(node.op->key))
      edit_.adopt(ino, node.op->key, node.op->saved, node.op->revised);
  }

  // Brings the same version up to the remote's last revision of it.
  bool update(const Inode& inode, const Operation& op) {
    if (merged_.is_unsent(op.key)) return true;
    const std::vector<FeedEntry> puts = edit_.puts_of(inode.ino);
    if (std::ranges::any_of(
            puts, [&](const FeedEntry& put) { return put.revised > merged_.revised_until; }))
      return false;
    const std::optional<FeedEntry> entry = edit_.feed_entry(op.key);
    const bool is_theirs = entry && entry->ino == inode.ino && entry->source == merged_.remote;
    if (op.kind == Operation::Kind::file) {
      const std::optional<Reference> reference = Reference::of(edit_, inode.content);
      const bool is_stale = reference
                                ? reference->file != op.file ||
                                      edit_.content(inode.content)->flaw != flaw_for_reader(op) ||
                                      arrivals_.fetched.contains(op.key)
                                : is_theirs && (op.saved > entry->saved || op.size != inode.size);
      if (store_.is_held(inode.ino)) return !is_stale && op.writer == store_.id();
      if (is_stale) edit_.set_content(inode.ino, content_for(op));
      if (is_stale && is_theirs) edit_.adopt(inode.ino, op.key, op.saved, op.revised);
    }
    // Another node may have removed this folder and made it again.
    if (op.kind == Operation::Kind::folder && !is_joined(inode) && is_sent(inode)) {
      edit_.adopt(inode.ino, op.key, op.saved, op.revised);
    }
    Operation here;
    describe_inode(edit_, inode, here);
    if (here.permissions != op.permissions) edit_.set_permissions(inode.ino, op.permissions);
    if (here.mtime != op.mtime && op.kind != Operation::Kind::folder)
      edit_.set_mtime(inode.ino, op.mtime);
    for (const auto& [name, value] : here.attributes) {
      if (!op.attributes.contains(name)) edit_.remove_xattr(inode.ino, name);
    }
    for (const auto& [name, value] : op.attributes) {
      if (!here.attributes.contains(name) || here.attributes[name] != value)
        edit_.set_xattr(inode.ino, name, value);
    }
    return true;
  }

  bool clear(const std::string& path) {
    const std::optional<Inode> inode = edit_.resolve(path);
    const bool is_replicated =
        inode && (S_ISDIR(inode->mode) || S_ISREG(inode->mode) || S_ISLNK(inode->mode));
    if (!is_replicated || inode->frozen || is_in_draft(path)) return true;
    // A record that cannot be read may still hold it.
    if (!merged_.catalog->damage().empty() || has_just_changed(path)) return false;
    if (S_ISDIR(inode->mode)) {
      if (!edit_.is_empty(inode->ino) || (!is_sent(*inode) && !is_joined(*inode))) return false;
      note_change_in(path);
      folder_times_.erase(inode->ino);
      edit_.remove_directory(name_at(path));
      return true;
    }
    if (belongs_at(inode->ino, path) || !is_sent(*inode) || !places_missing(inode->ino).empty())
      return false;
    note_change_in(path);
    if (has_own_bytes(*inode) || inode->content == 0) {
      edit_.unlink(name_at(path));
    } else {
      edit_.vacate(name_at(path), false);
    }
    return true;
  }

  // Whether the merged folder has this folder, perhaps as part of another that it was renamed onto.
  bool is_joined(const Inode& folder) const {
    return std::ranges::any_of(edit_.puts_of(folder.ino), [&](const FeedEntry& entry) {
      const SharedFolder::Fate* fate = merged_.fate_of(entry.key);
      return fate != nullptr && fate->state == SharedFolder::State::live;
    });
  }

  void revive() {
    std::vector<std::pair<Ino, Time>> folders;
    for (const SharedFolder::Fate& past : arrivals_.revived) {
      edit_.make_folders(kRootIno, parent_path(past.path));
      const bool is_folder = past.op == nullptr || past.op->kind == Operation::Kind::folder;
      if (const auto there = edit_.resolve(past.path)) {
        if (!is_folder || !S_ISDIR(there->mode)) waiting_.insert(past.path);
        continue;
      }
      const Ino ino = make_inode(past.path, past.op, 0);
      if (is_folder && past.op != nullptr) folders.emplace_back(ino, past.op->mtime);
    }
    for (const auto& [ino, mtime] : folders) edit_.set_mtime(ino, mtime);
  }

  Store& store_;
  TreeEdit& edit_;
  const Merged& merged_;
  const Arrivals& arrivals_;
  std::vector<std::string> recent_;
  Paths work_;
  Paths waiting_;
  std::map<Ino, Time> folder_times_;
};

}  // namespace

Paths paths_under(Store& store, const Merged& merged, const std::string& top) {
  Paths paths;
  if (!top.empty()) paths.insert(top);
  for (const auto& [path, node] : entries_below(merged.folder->nodes(), top)) paths.insert(path);
  const IndexView index = store.read();
  if (const std::optional<Inode> inode = index.resolve(top)) {
    index.walk(inode->ino,
               [&](const std::string& path, const Inode&) { paths.insert(join_path(top, path)); });
  }
  return paths;
}

Paths paths_changed(Store& store, const Merged& before, const Merged& now) {
  const auto version_of = [](const Merged& merged, const Node* node) {
    if (node == nullptr || node->op == nullptr)
      return std::tuple(node != nullptr, uint64_t{0}, Time{0}, false);
    return std::tuple(true, node->op->key, node->op->revised, merged.is_unsent(node->op->key));
  };
  Paths paths;
  for (const Merged* side : {&before, &now}) {
    for (const auto& [path, node] : side->folder->nodes()) {
      if (version_of(before, before.folder->find(path)) != version_of(now, now.folder->find(path)))
        paths.insert(path);
    }
  }
  // A change here that has lost to another node's shows in neither folder.
  const IndexView index = store.read();
  for (const FeedEntry& entry : index.feed(before.until)) {
    if (entry.source == now.remote) continue;
    const std::vector<std::string> present =
        entry.kind == FeedEntry::Kind::put ? index.paths_of(entry.ino) : std::vector<std::string>();
    paths.insert(present.begin(), present.end());
    for (const std::string& path : {entry.path, entry.target}) {
      if (path.empty()) continue;
      paths.insert(path);
      if (entry.kind != FeedEntry::Kind::put && entry.is_folder)
        paths.merge(paths_under(store, now, path));
    }
  }
  return paths;
}

Paths take_in(Tree& tree, const Merged& merged, const Paths& paths, const Arrivals& arrivals) {
  Paths waiting;
  tree.edit([&](TreeEdit& edit) {
    waiting = Reconciler(tree.store(), edit, merged, arrivals).run(paths);
  });
  if (waiting.empty() || waiting.size() >= paths.size() || !arrivals.revived.empty())
    return waiting;
  // What stood in the way of one may have moved since.
  return take_in(tree, merged, waiting, arrivals);
}

}  // namespace ckptfs::remote

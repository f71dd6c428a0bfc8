#include "remote/sync/merged.h"

#include <sys/stat.h>

#include <algorithm>
#include <climits>

#include "remote/read/reference.h"

namespace ckptfs::remote {
namespace {

std::optional<Operation> name_change_of(const FeedEntry& entry) {
  using enum Operation::Kind;
  Operation op{.key = entry.key,
               .time = entry.time,
               .base = entry.base,
               .path = entry.path,
               .target = entry.target};
  op.kind = entry.kind == FeedEntry::Kind::remove   ? remove
            : entry.kind == FeedEntry::Kind::rename ? rename
                                                    : exchange;
  // No remote can have had a path of that length.
  return op.kind == remove && op.path.size() >= PATH_MAX ? std::nullopt : std::optional(op);
}

// Whether the store has something to say about a put that the remote has.
bool may_be_revised(const FeedEntry& entry, const Operation& sent, uint64_t remote) {
  return entry.revised > sent.revised ||
         (entry.source != remote && (sent.flaw == Flaw::writing || sent.yields));
}

// A version that came from the remote, and has been collected there, is offered again only if its
// bytes are here. A folder that was made as a parent is offered once someone has changed it.
bool is_withdrawn(const Merged& merged, const IndexView& index, const FeedEntry& entry,
                  const Inode& inode) {
  if (entry.holder == merged.remote && inode.links == 0) return true;
  if (const auto reference = Reference::of(index, inode.content)) {
    return entry.holder == merged.remote && !merged.catalog->names(reference->file);
  }
  return entry.source == merged.remote && inode.content == 0 && entry.revised <= entry.time;
}

std::optional<Operation> put_of(const Merged& merged, const IndexView& index,
                                const FeedEntry& entry, const Operation* sent) {
  const std::optional<Inode> inode = index.find(entry.ino);
  if (!inode || !(S_ISDIR(inode->mode) || S_ISREG(inode->mode) || S_ISLNK(inode->mode)))
    return std::nullopt;
  if (sent == nullptr && is_withdrawn(merged, index, entry, *inode)) return std::nullopt;
  // An unfinished overwrite that has been replaced in turn will never come to count.
  if (sent != nullptr && sent->yields && inode->links == 0) return std::nullopt;
  Operation op = sent != nullptr ? *sent : Operation{.key = entry.key, .base = entry.base};
  if (sent == nullptr ||
      (entry.source != merged.remote && entry.time > sent->time && entry.revised > sent->revised)) {
    op.path = entry.path;
    // The entry of a version from this remote tells when it arrived here, not when it was made.
    op.time = entry.source == merged.remote ? std::min(entry.time, entry.saved) : entry.time;
  }
  describe_inode(index, *inode, op);
  op.saved = std::max(op.saved, entry.saved);
  op.revised = sent != nullptr ? std::max(sent->revised + 1, entry.revised) : entry.revised;
  if (sent == nullptr || sent->flaw == Flaw::writing || sent->yields) return op;
  const bool is_same = op.permissions == sent->permissions && op.attributes == sent->attributes &&
                       op.mtime == sent->mtime && op.size == sent->size &&
                       op.saved == sent->saved && op.path == sent->path;
  return is_same ? std::nullopt : std::optional(op);
}

}  // namespace

uint64_t id_of(Store& store, Remote& remote) {
  const std::vector<uint64_t> ids = remote.ids();
  for (const KnownRemote& known : store.read().known_remotes()) {
    if (std::ranges::count(ids, known.id) > 0) return known.id;
  }
  return ids.at(0);
}

void remember(Tree& tree, const KnownRemote& remote) {
  if (tree.store().options().read_only) return;
  KnownRemote news = remote;
  for (const KnownRemote& known : tree.store().read().known_remotes()) {
    if (known.id != remote.id) continue;
    if (known.url == remote.url && known.sent_until >= remote.sent_until) return;
    news.sent_until = std::max(known.sent_until, remote.sent_until);
  }
  tree.edit([&](TreeEdit& edit) { edit.set_known_remote(news); });
}

void describe_inode(const IndexView& index, const Inode& inode, Operation& op) {
  using enum Operation::Kind;
  op.kind = S_ISDIR(inode.mode) ? folder : S_ISLNK(inode.mode) ? link : file;
  op.permissions = travelling_permissions(inode.mode);
  op.mtime = inode.mtime;
  op.target = inode.target;
  op.size = op.kind == file ? inode.size : 0;
  op.attributes.clear();
  for (const std::string& name : index.xattr_names(inode.ino)) {
    if (name.starts_with("user.")) op.attributes[name] = index.xattr(inode.ino, name).value_or("");
  }
}

Merged::Merged(Store& store, uint64_t remote_id, std::string remote_url,
               std::shared_ptr<const Catalog> log)
    : remote(remote_id), url(std::move(remote_url)), catalog(std::move(log)) {
  {
    const IndexView index = store.read();
    for (FeedEntry& entry : index.feed(0)) {
      until = entry.time;
      revised_until = std::max({revised_until, entry.revised, catalog->newest()});
      const Operation* sent = catalog->find(entry.key);
      std::optional<Operation> op;
      if (entry.kind != FeedEntry::Kind::put) {
        if (sent == nullptr && entry.source != remote) op = name_change_of(entry);
      } else if (sent == nullptr || may_be_revised(entry, *sent, remote)) {
        op = put_of(*this, index, entry, sent);
      }
      if (!op) continue;
      op->writer = store.id();
      unsent_keys.insert(entry.key);
      const bool has_name = op->is_put() && index.get(entry.ino).links > 0;
      unsent.push_back({std::move(*op), std::move(entry), sent, has_name});
    }
  }
  std::vector<const Operation*> all;
  all.reserve(catalog->operations().size() + unsent.size());
  for (const auto& [key, op] : catalog->operations()) {
    if (!is_unsent(key)) all.push_back(op);
  }
  for (const Unsent& one : unsent) all.push_back(&one.op);
  folder.emplace(std::move(all));
}

const SharedFolder::Fate* Merged::fate_of(uint64_t key) const {
  return is_unsent(key) || catalog->find(key) != nullptr ? &folder->fate_of(key) : nullptr;
}

}  // namespace ckptfs::remote

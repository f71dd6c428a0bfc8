// The changes of names that incoming.h promises.

#include <sys/stat.h>

#include "base/text.h"
#include "ops/draft.h"
#include "remote/incoming.h"
#include "store/names/history.h"
#include "store/names/names.h"
#include "store/store.h"
#include "vfs/name_changes.h"

namespace ckptfs::remote {
namespace {

class Placer {
 public:
  Placer(Db& db, const Remote& remote, Intake intake, Time now)
      : db_(db), remote_(remote), intake_(intake), now_(now) {}

  void place(const Arrival& arrival) {
    const Entry& entry = *arrival.entry;
    const name_changes::Name at{folder_at(parent_path(arrival.path)), base_name(arrival.path)};
    const std::optional<Inode> occupant = names::lookup(db_, at.directory, at.name);
    const bool is_folder = entry.kind == Entry::Kind::folder;
    // Another tag's arrival may have made the folder.
    const bool is_here = arrival.is_here || (is_folder && occupant && S_ISDIR(occupant->mode));
    const auto state_of = [](const std::optional<Inode>& inode) {
      return inode ? std::pair(inode->ino, inode->content) : std::pair<Ino, ContentId>();
    };
    if (state_of(occupant) != state_of(arrival.occupant) && !(is_folder && is_here && occupant)) {
      fail(EAGAIN, "{} has just changed here", arrival.path);
    }
    const Ino ino = is_here && occupant ? occupant->ino : put_in_place(arrival, at, occupant);
    const Inode placed = names::get(db_, ino);
    if ((!is_here || is_folder) && !placed.frozen) {
      for (const auto& [name, value] : entry.attributes) names::set_xattr(db_, ino, name, value);
    }
    if (is_folder && !arrival.occupant) new_folders_.emplace_back(ino, entry.mtime);
    const bool has_bytes = placed.content != 0 && !Reference::of(db_, placed.content);
    const bool is_own =
        intake_ == Intake::pull || (arrival.is_here && (has_bytes || !was_borrowed(arrival.path)));
    ledger::agree(db_, remote_.id(), arrival.path, {entry.version, placed.content, !is_own});
  }

  // Trainers choose what to delete by a folder's time.
  void stamp_folders() {
    for (const auto& [ino, mtime] : new_folders_) {
      Inode folder = names::get(db_, ino);
      folder.mtime = mtime;
      names::update(db_, folder);
    }
  }

 private:
  bool was_borrowed(const std::string& path) {
    return db_.number("SELECT borrowed FROM remote_paths WHERE remote = ? AND path = ?",
                      {remote_.id(), path}) != 0;
  }

  Ino insert(uint32_t mode, const Entry& entry, ContentId content) {
    const NewNode own = ops::own_node(mode);
    return names::insert(db_, {.mode = own.mode,
                               .uid = own.uid,
                               .gid = own.gid,
                               .atime = now_,
                               .mtime = entry.mtime,
                               .content = content,
                               .target = entry.target});
  }

  // Links are not followed, so nothing lands outside the path that it names.
  Ino folder_at(std::string_view path) {
    if (path.empty()) return kRootIno;
    const name_changes::Name at{folder_at(parent_path(path)), base_name(path)};
    if (const std::optional<Inode> found = names::lookup(db_, at.directory, at.name)) {
      if (!S_ISDIR(found->mode)) fail(ENOTDIR, "{} is not a folder here; move it aside", path);
      return found->ino;
    }
    const Entry folder{.kind = Entry::Kind::folder, .mtime = now_};
    const Ino ino = insert(S_IFDIR | 0755, folder, 0);
    name_changes::attach(db_, at, ino, now_);
    ledger::agree(db_, remote_.id(), path,
                  {version_without_data(folder), 0, intake_ == Intake::follow});
    return ino;
  }

  Ino inode_for(const Arrival& arrival) {
    const Entry& entry = *arrival.entry;
    if (entry.kind == Entry::Kind::folder) {
      return insert(S_IFDIR | S_IRWXU | entry.permissions, entry, 0);
    }
    if (entry.kind == Entry::Kind::link) return insert(S_IFLNK | ACCESSPERMS, entry, 0);
    if (arrival.fetched != 0) {
      // The file leaves its draft without a trace in the history.
      Inode file = names::get(db_, arrival.fetched);
      names::remove_entry(db_, names::parent_of(db_, file.ino),
                          base_name(names::path_of(db_, file.ino).value_or("")), file.ino, now_);
      return insert(S_IFREG | entry.permissions, entry, file.content);
    }
    const Reference reference{remote_.url(), entry.file, entry.version, entry.size};
    const ContentId content =
        entry.has_data() ? Contents::insert_remote(db_, entry.size, reference.serialize()) : 0;
    return insert(S_IFREG | entry.permissions, entry, content);
  }

  Ino put_in_place(const Arrival& arrival, name_changes::Name at,
                   const std::optional<Inode>& occupant) {
    if (occupant) {
      names::remove_entry(db_, at.directory, at.name, occupant->ino, now_);
      if (occupant->content != 0 && !Reference::of(db_, occupant->content)) {
        history::note_overwritten(db_, arrival.path, occupant->ino, now_);
      }
    }
    const Ino ino = inode_for(arrival);
    name_changes::attach(db_, at, ino, now_);
    return ino;
  }

  Db& db_;
  const Remote& remote_;
  const Intake intake_;
  const Time now_;
  std::vector<std::pair<Ino, Time>> new_folders_;
};

}  // namespace

void place_arrivals(Tree& tree, const Remote& remote, const IncomingTag& tag, Intake intake) {
  Store& store = tree.store();
  store.index.write([&](Db& db) {
    Placer placer(db, remote, intake, store.os().now());
    for (const Arrival& arrival : tag.arrivals) placer.place(arrival);
    placer.stamp_folders();
  });
}

void withdraw(Tree& tree, uint64_t remote, const std::vector<std::string>& paths) {
  if (paths.empty()) return;
  Store& store = tree.store();
  store.index.write([&](Db& db) {
    const ledger::Agreements agreements = ledger::agreements(db, remote);
    for (const std::string& path : paths) {
      ledger::forget(db, remote, path);
      const std::optional<Inode> inode = names::resolve(db, path);
      const std::optional<Inode> folder = names::resolve(db, parent_path(path));
      if (!inode || !folder || inode->frozen || !names::is_empty(db, inode->ino)) continue;
      const LocalEntry local = describe_local(db, path, *inode, agreements);
      if (!local.is_as_agreed() || (local.entry.has_data() && !local.reference)) continue;
      names::remove_entry(db, folder->ino, base_name(path), inode->ino, store.os().now());
    }
  });
}

}  // namespace ckptfs::remote

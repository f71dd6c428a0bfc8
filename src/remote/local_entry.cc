#include "remote/local_entry.h"

#include <sys/stat.h>

#include "base/text.h"
#include "ops/checkpoint_names.h"
#include "store/names/names.h"

namespace ckptfs::remote {
namespace {

std::string obstacle_of_flaw(Flaw flaw) {
  switch (flaw) {
    case Flaw::none:
      return "";
    case Flaw::unwritten:
      return "has parts that were never written";
    case Flaw::truncated:
      return "is cut short";
    default:
      return "was interrupted while it was written";
  }
}

void describe_content(Db& db, LocalEntry& local) {
  const ContentId content = local.inode.content;
  {
    Rows row = db.query("SELECT staged, writing, flaw FROM contents WHERE id = ?", {content});
    if (row.next() && row.number(0) != 0) {
      local.is_staged = true;
      local.obstacle = row.number(1) != 0 ? "is being written" : "is not packed yet";
      return;
    }
    if (content != 0) local.obstacle = obstacle_of_flaw(static_cast<Flaw>(row.number(2)));
  }
  // Its writer may have opened it a moment ago. A rank with nothing to save leaves an empty
  // .distcp.
  const std::string_view name = base_name(local.entry.path);
  if (local.entry.size == 0 && ops::is_state_name(name) && !name.ends_with(".distcp")) {
    local.obstacle = "is empty";
  }
  if (!local.obstacle.empty() || local.entry.size == 0) return;
  local.reference = Reference::of(db, content);
  if (local.reference) {
    local.entry.version = local.reference->version;
  } else if (local.agreement != nullptr && local.agreement->content == content) {
    local.entry.version = local.agreement->version;
  } else {
    Rows row = db.query("SELECT manifest FROM contents WHERE id = ?", {content});
    row.next();
    local.entry.version = version_of(Manifest::parse(row.blob(0)),
                                     [&](BlockId id) { return block_table::get(db, id).hash; });
  }
}

}  // namespace

LocalEntry describe_local(Db& db, const std::string& path, const Inode& inode,
                          const ledger::Agreements& agreements) {
  LocalEntry local{
      .entry = {.path = path, .permissions = inode.mode & ACCESSPERMS, .mtime = inode.mtime},
      .inode = inode};
  Entry& entry = local.entry;
  if (const auto known = agreements.find(path); known != agreements.end()) {
    local.agreement = &known->second;
  }
  for (const std::string& name : names::xattr_names(db, inode.ino)) {
    if (name.starts_with("user.")) {
      entry.attributes[name] = names::xattr(db, inode.ino, name).value_or("");
    }
  }
  entry.kind = S_ISDIR(inode.mode)   ? Entry::Kind::folder
               : S_ISLNK(inode.mode) ? Entry::Kind::link
                                     : Entry::Kind::file;
  entry.target = inode.target;
  entry.version = version_without_data(entry);
  if (S_ISREG(inode.mode)) {
    entry.size = inode.size;
    try {
      describe_content(db, local);
    } catch (const Error& error) {
      if (!error.is_damage()) throw;
      local.obstacle = "is damaged; `ckptfs verify` says more";
    }
  } else if (entry.kind == Entry::Kind::file) {
    local.obstacle = "is a special file";
  }
  return local;
}

}  // namespace ckptfs::remote

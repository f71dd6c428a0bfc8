#include "fuse/change_notice.h"

#include <sys/stat.h>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"

namespace ckptfs {
namespace {

// A folder that has been removed holds nothing.
template <typename Query>
auto unless_gone(const Query& query) -> decltype(query()) {
  try {
    return query();
  } catch (const Error& error) {
    if (error.code() != ENOENT && error.code() != ENOTDIR && error.code() != ESTALE) throw;
    return {};
  }
}

}  // namespace

ChangeNotice::ChangeNotice(Session& session, Tree& tree, const std::vector<std::string>& paths)
    : session_(session), tree_(tree), paths_(paths) {
  for (const std::string& path : paths_) {
    for (Name& name : names_of(path)) before_.push_back(std::move(name));
  }
}

ChangeNotice::~ChangeNotice() {
  try {
    if (!paths_.empty()) announce();
  } catch (const std::exception& error) {
    log_error(fmt::format("the mount may show old names until remounted: {}", error.what()));
  }
}

std::vector<ChangeNotice::Name> ChangeNotice::names_of(const std::string& path) const {
  std::vector<Name> names;
  Ino reached = kRootIno;
  for (const std::string_view name : split(path, '/')) {
    const auto inode = unless_gone([&] { return tree_.lookup(reached, name); });
    if (!inode) return names;
    names.push_back({reached, std::string(name), inode->ino});
    reached = inode->ino;
  }
  for (std::vector<Ino> folders{reached}; !folders.empty();) {
    const Ino folder = folders.back();
    folders.pop_back();
    for (DirectoryEntry& entry : unless_gone([&] { return tree_.list(folder); })) {
      if (S_ISDIR(entry.mode)) folders.push_back(entry.ino);
      names.push_back({folder, std::move(entry.name), entry.ino});
    }
  }
  return names;
}

void ChangeNotice::announce() const {
  // Dropping a name that still holds would cut off the programs that work inside it.
  for (const Name& old : before_) {
    const auto now = unless_gone([&] { return tree_.lookup(old.directory, old.name); });
    if (!now || now->ino != old.ino) session_.name_changed(old.directory, old.name);
    session_.inode_changed(old.ino, now && S_ISREG(now->mode));
  }
  // Someone may have looked at the new ones before they were finished.
  for (const std::string& path : paths_) {
    for (const Name& name : names_of(path)) session_.inode_changed(name.ino, false);
  }
  session_.inode_changed(kRootIno, false);
}

}  // namespace ckptfs

#include "ops/folder_listing.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "ops/tree_paths.h"

namespace ckptfs::ops {
namespace {

constexpr uint64_t kMostTextBytes = 256 * kMiB;

}  // namespace

FolderListing::FolderListing(Tree& tree, std::string path, Ino ino)
    : tree_(&tree), path_(std::move(path)) {
  for (const DirectoryEntry& entry : tree.list(ino)) entries_.emplace(entry.name, entry);
}

std::string_view FolderListing::name() const {
  return base_name(path_);
}

bool FolderListing::has_any(const std::function<bool(std::string_view)>& matches) const {
  return std::ranges::any_of(entries_, [&](const auto& entry) { return matches(entry.first); });
}

std::optional<Inode> FolderListing::find(std::string_view name) const {
  const auto entry = entries_.find(name);
  try {
    if (entry != entries_.end() && !S_ISLNK(entry->second.mode)) {
      return tree_->attributes(entry->second.ino);
    }
    return find_path(*tree_, join_path(path_, name));
  } catch (const Error& error) {
    if (error.code() != ENOENT && error.code() != ELOOP) throw;
    return std::nullopt;
  }
}

std::shared_ptr<const FileView> FolderListing::view(std::string_view name) const {
  const auto file = find(name);
  if (!file || !S_ISREG(file->mode)) fail(ENOENT, "{} is not a file in the store", name);
  return tree_->view(file->ino);
}

std::string FolderListing::text(std::string_view name) const {
  const auto file = view(name);
  if (file->size() > kMostTextBytes) fail(EFBIG, "{} is too large to check", name);
  Bytes bytes(file->size());
  file->read(0, bytes);
  return std::string(text_of(bytes));
}

}  // namespace ckptfs::ops

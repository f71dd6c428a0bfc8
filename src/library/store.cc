#include <sys/stat.h>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/latest.h"
#include "checkpoint/tag.h"
#include "library/boundary.h"
#include "library/state.h"
#include "remote/remotes.h"

namespace ckptfs {
namespace {

std::shared_ptr<library::StoreState> open_for_caller(const std::string& folder, v1::Access access) {
  if (folder.empty()) fail(ENOENT, "the store's path is empty");
  const bool writes = access == v1::Access::write;
  try {
    return std::make_shared<library::StoreState>(
        folder, StoreOptions{.create = writes,
                             .read_only = !writes,
                             .background = writes,
                             .make_remote_files = remote::Remotes::make});
  } catch (const Error& error) {
    if (error.code() != EBUSY) throw;
    fail(EBUSY, "the store {} is mounted or already open; use the mount's files, or close it first",
         folder);
  }
}

}  // namespace

v1::Store::Store(const std::string& folder, Access access)
    : state_(library::with_public_errors([&] { return open_for_caller(folder, access); })) {}

std::vector<v1::TagInfo> v1::Store::tags() const {
  return library::with_public_errors([&] {
    std::vector<TagInfo> tags;
    const auto add = [&](const checkpoint::FoundTag& found) {
      tags.push_back({found.path, found.why_incomplete.empty()});
      return true;
    };
    checkpoint::visit_checkpoints(state_->tree, "", checkpoint::Newest::by_step, add,
                                  checkpoint::SearchDepth::every_folder);
    return tags;
  });
}

std::vector<std::string> v1::Store::files(std::string_view tag) const {
  return library::with_public_errors([&] {
    const checkpoint::Tag opened = checkpoint::open_tag(state_->tree, std::string(tag));
    if (!S_ISDIR(opened.inode.mode)) return std::vector{opened.path};
    std::vector<std::string> paths;
    for (const checkpoint::TagFile& file : opened.files) {
      if (!is_draft_name(file.path)) paths.push_back(join_path(tag, file.path));
    }
    return paths;
  });
}

v1::File v1::Store::open(std::string_view path) const {
  return library::with_public_errors(
      [&] { return File(std::make_shared<const library::FileState>(state_, path)); });
}

v1::TagWriter v1::Store::create_tag(std::string_view name) const {
  return library::with_public_errors([&] {
    if (state_->read_only) fail(EROFS, "the store is open for reading; use Access::write");
    library::check_new_path(name);
    return TagWriter(std::make_unique<library::WriterState>(state_, name));
  });
}

}  // namespace ckptfs

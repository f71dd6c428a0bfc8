#include "ops/tensors/tag_editor.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "formats/findings.h"
#include "ops/snapshot.h"
#include "ops/tensors/edited_file.h"
#include "vfs/paths.h"

namespace ckptfs::ops {
namespace {

// Editing a copy keeps base's bytes as an old version, which the new tag never had.
void forget_history_of(Tree& tree, const std::string& path) {
  tree.edit([&](TreeEdit& edit) { edit.forget_history(path); });
}

bool is_copy_of_opened(Tree& tree, Ino copy, const TagFile& file) {
  if (!file.view->is_remote()) return tree.view(copy)->identity() == file.view->identity();
  // Its copy is a content of its own, so the original must show that it has stayed.
  const Inode now = tree.attributes(file.inode.ino);
  return now.content == file.inode.content && now.links > 0;
}

}  // namespace

const std::string& path_outside_of(const Tag& base, const std::string& path) {
  if (base.path.empty() || path.starts_with(base.path + '/')) {
    fail(EINVAL, "{} would lie inside {}, which it is made from; put it beside that", path,
         base.path.empty() ? "the top folder" : base.path);
  }
  return path;
}

void require_all_tensors_found(const Tag& tag, const TagFile& file) {
  std::string_view problem = file.layout->problem;
  if (problem.empty() && !file.layout->format.empty() && file.view->flaw() != Flaw::none) {
    problem = "the file has not been written completely";
  }
  if (problem.empty()) return;
  fail(ENOTSUP, "not all tensors of {} can be read: {}",
       S_ISDIR(tag.inode.mode) ? join_path(tag.path, file.path) : tag.path, problem);
}

void require_chosen_files_readable(const Tag& tag, const NameFilter& filter) {
  for (const TagFile& file : tag.files) {
    if (filter.excludes_file(file.path)) continue;
    try {
      require_all_tensors_found(tag, file);
    } catch (const Error& error) {
      fail(error.code(), "{}. To pass over this file, add --exclude '{}'", error.what(), file.path);
    }
  }
}

std::vector<std::string> remarks_on_idle_excludes(std::span<const Tag> tags,
                                                  const NameFilter& filter) {
  std::vector<std::string> remarks;
  for (const std::string& glob : filter.exclude) {
    const NameFilter alone{.exclude = {glob}};
    const auto is_left_out = [&](const TagFile& file) { return alone.excludes_file(file.path); };
    const auto has_match = [&](const Tag& tag) {
      return std::ranges::any_of(tag.files, is_left_out) || selects_any(glob, tensors_of(tag));
    };
    if (std::ranges::any_of(tags, has_match)) continue;
    remarks.push_back(idle_exclude_remark(glob, tags.front().path));
  }
  return remarks;
}

void require_rewritable(const Tag& tag, const TagTensor& tensor) {
  require_all_tensors_found(tag, *tensor.file);
  if (tensor.tensor->dtype != DType::bytes && tensor.tensor->foreign_type.empty()) return;
  fail(ENOTSUP, "{} in {} has the type {}, which ckptfs cannot compute with",
       formats::quoted_name(tensor.name()), tag.path, printable(tensor.tensor->foreign_type));
}

TagEditor::TagEditor(Tree& tree, const Tag& base, const std::string& new_path)
    : tree_(tree), base_(base), draft_(tree, path_outside_of(base, new_path)) {
  top_ = clone_into(tree, base.inode.ino, draft_.directory(), draft_.name()).ino;
  draft_path_ =
      join_path(tree.store().read().path_of(draft_.directory()).value_or(""), draft_.name());
  draft_.prefer_base(top_, base.inode.ino);
  for (const TagFile& file : base.files) {
    const Ino copy = own_copy_of(file);
    if (!file.layout->format.empty() && !is_copy_of_opened(tree, copy, file)) {
      fail(EBUSY, "{} of {} is being changed; wait until it has been written", file.path,
           base.path);
    }
    copies_[&file] = copy;
  }
}

TagEditor::~TagEditor() {
  edited_.clear();
  try {
    // Half a result is of no use to anyone, so it skips the trash.
    if (!tree_.lookup(draft_.directory(), draft_.name())) return;
    remove_all(tree_, draft_.directory(), draft_.name());
    forget_history_of(tree_, draft_path_);
  } catch (const std::exception& error) {
    log_error(fmt::format("cannot remove the unfinished {}: {}", draft_path_, error.what()));
  }
}

// A write through a link would change some other file, and a relative link may not survive the
// move.
Ino TagEditor::own_copy_of(const TagFile& file) {
  if (!S_ISDIR(base_.inode.mode)) return top_;
  const auto child = [&](Ino directory, std::string_view name) {
    const auto found = tree_.lookup(directory, name);
    if (!found) fail(EBUSY, "{} of {} has just been removed", file.path, base_.path);
    return *found;
  };
  Ino directory = top_;
  for (const std::string_view name : split(parent_path(file.path), '/')) {
    directory = child(directory, name).ino;
  }
  const std::string_view name = base_name(file.path);
  const Inode present = child(directory, name);
  if (S_ISREG(present.mode) && present.links == 1) return present.ino;
  tree_.unlink(directory, name);
  return clone_into(tree_, file.inode.ino, directory, name).ino;
}

EditedFile& TagEditor::edited(const TagFile& file) {
  const Lock lock(mutex_);
  if (!edited_.contains(&file)) {
    edited_.emplace(&file,
                    std::make_unique<EditedFile>(file, tree_.open(copies_.at(&file), O_RDWR)));
  }
  return *edited_.at(&file);
}

void TagEditor::write(const TagTensor& tensor, uint64_t first, ByteView values) {
  require_rewritable(base_, tensor);
  const uint64_t width = size_of(tensor.tensor->dtype);
  while (!values.empty()) {
    const uint64_t room = kChunkElements - first % kChunkElements;
    const ByteView after = values.first(std::min(values.size(), room * width));
    Buffer before(after.size());
    tensor.read(first, before.span());
    if (!same_bytes(before.view(), after)) {
      edited(*tensor.file).write(*tensor.tensor, first, before.view(), after);
    }
    first += room;
    values = values.subspan(after.size());
  }
}

void TagEditor::publish(const Provenance& provenance, const Progress& progress) {
  {
    const Lock lock(mutex_);
    for (const auto& [file, edit] : edited_) edit->finish(progress);
    edited_.clear();
  }
  forget_history_of(tree_, draft_path_);
  // It is a new tag, so it must not pass for one as old as its base.
  const Time now = tree_.store().now();
  for (const auto& [file, copy] : copies_) tree_.change(copy, {.mtime = now});
  tree_.change(top_, {.mtime = now});
  Provenance recorded = provenance;
  recorded.time = now;
  for (const std::string& input : provenance.inputs) {
    if (const auto inode = tree_.resolve(input); inode && !recorded.lossy) {
      recorded.lossy = checkpoint::lossy_origin(tree_.store().read(), inode->ino).has_value();
    }
  }
  tree_.edit([&](TreeEdit& edit) { checkpoint::record_provenance(edit, top_, recorded); });
  draft_.publish(progress);
}

}  // namespace ckptfs::ops

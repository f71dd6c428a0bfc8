#include "ops/thinning/thinned_files.h"

#include <fcntl.h>

#include <algorithm>
#include <cstdio>

#include "base/error.h"
#include "base/text.h"
#include "store/weights_only.h"

namespace ckptfs::ops {
namespace {

using checkpoint::TagFile;

bool may_hold_casts(const TagFile& file) {
  return file.layout &&
         std::ranges::any_of(file.layout->regions, [](const formats::Region& region) {
           return region.dtype == DType::bf16 || region.dtype == DType::f16;
         });
}

}  // namespace

NameAt name_below(const IndexView& index, Ino root, std::string_view path) {
  for (const std::string_view name : split(parent_path(path), '/')) {
    const std::optional<Inode> folder = index.lookup(root, name);
    if (!folder) fail(ENOENT, "the folder of {} has been removed", path);
    root = folder->ino;
  }
  return {root, base_name(path)};
}

ThinnedFiles::ThinnedFiles(Tree& tree, const checkpoint::ThinningPlan& plan, bool is_loose,
                           const Progress& progress)
    : tree_(tree), plan_(plan), is_loose_(is_loose), scratch_(tree) {
  uint64_t total = 0;
  uint64_t done = 0;
  for (const auto& file : plan.added) total += file.bytes->size();
  for (size_t i = 0; i < plan.added.size(); ++i) {
    write(std::to_string(i), plan.added[i].attributes, *plan.added[i].bytes, [&](uint64_t bytes) {
      if (progress) progress(done += bytes, total);
    });
  }
  if (is_loose) return;
  const Inode record = tree.make(scratch_.directory(), kWeightsOnlyName, own_node(S_IFREG | 0644));
  const auto file = tree.open(record.ino, O_WRONLY);
  file->write(0, bytes_of(plan.record().serialize()));
  file->flush();
  file->sync();
  // A folder that is restored takes its time from its files.
  Time written = 0;
  for (const auto* files : {&plan.dropped, &plan.staying}) {
    for (const TagFile& one : *files) written = std::max(written, one.inode.mtime);
  }
  if (written != 0) tree.change(record.ino, {.mtime = written});
}

void ThinnedFiles::write(const std::string& name, const Inode& attributes, const FileView& bytes,
                         const Heartbeat& heartbeat) {
  const Ino ino = tree_.make(scratch_.directory(), name, attributes).ino;
  {
    const auto file = tree_.open(ino, O_WRONLY);
    ReadAhead ahead;
    for (uint64_t offset = 0; offset < bytes.size();) {
      for (const Slice& slice : bytes.read_slices(offset, kMiB, &ahead)) {
        file->write(offset, slice.bytes);
        offset += slice.bytes.size();
        heartbeat(slice.bytes.size());
      }
    }
    file->flush();
    file->sync();
  }
  tree_.change(ino, {.mtime = attributes.mtime});
}

void ThinnedFiles::require_unchanged(const TreeEdit& edit, Ino root, const TagFile& file) const {
  const NameAt at = name_below(edit, root, file.path);
  const Inode now = edit.lookup(at.directory, at.name).value_or(Inode());
  const Inode& then = file.inode;
  if (std::tie(now.ino, now.content, now.mtime) != std::tie(then.ino, then.content, then.mtime) ||
      tree_.store().has_writer(now.ino)) {
    fail(EAGAIN, "{} is being changed", file.path);
  }
}

void ThinnedFiles::apply(TreeEdit& edit, Ino root, bool uses_trash) const {
  for (const auto* files : {&plan_.dropped, &plan_.staying}) {
    for (const TagFile& file : *files) require_unchanged(edit, root, file);
  }
  // Trainers choose what to rotate away by a folder's time.
  std::map<Ino, Time> times{{root, edit.get(root).mtime}};
  const auto place_of = [&](std::string_view path) {
    const NameAt at = name_below(edit, root, path);
    times.emplace(at.directory, edit.get(at.directory).mtime);
    return at;
  };
  edit.keep_no_weights();
  for (const TagFile& file : plan_.dropped) edit.remove_all(place_of(file.path), uses_trash);
  for (size_t i = 0; i < plan_.added.size(); ++i) {
    edit.rename({scratch_.directory(), std::to_string(i)}, place_of(plan_.added[i].path),
                RENAME_NOREPLACE);
  }
  for (const TagFile& file : plan_.dropped) {
    for (auto folder = parent_path(file.path); !folder.empty(); folder = parent_path(folder)) {
      const std::optional<Inode> left =
          edit.resolve(join_path(edit.path_of(root).value_or(""), folder));
      if (left && edit.is_empty(left->ino)) edit.remove_all(place_of(folder), uses_trash);
    }
  }
  // A remote has them as casts of the masters. As new files they are sent again, without those.
  for (const TagFile& file : plan_.staying) {
    if (!may_hold_casts(file) || edit.known_remotes().empty()) continue;
    edit.vacate(place_of(file.path), false);
    edit.copy(place_of(file.path), edit.get(file.inode.ino));
  }
  mark(edit, root);
  for (const auto& [ino, mtime] : times) edit.set_mtime(ino, mtime);
}

void ThinnedFiles::mark(TreeEdit& edit, Ino root) const {
  if (is_loose_) {
    const auto set = [&](const std::string& name) {
      const Ino ino = edit.lookup(root, name).value_or(Inode()).ino;
      if (plan_.dropped.empty() && edit.xattr(ino, kWeightsOnlyAttribute)) return;
      edit.set_xattr(ino, kWeightsOnlyAttribute, plan_.record().serialize());
    };
    for (const auto& file : plan_.added) set(file.path);
    for (const TagFile& file : plan_.staying) set(file.path);
    return;
  }
  if (edit.lookup(root, kWeightsOnlyName)) {
    if (plan_.dropped.empty()) return;  // It was thinned before.
    edit.remove_all({root, kWeightsOnlyName}, false);
  }
  edit.rename({scratch_.directory(), kWeightsOnlyName}, {root, kWeightsOnlyName}, RENAME_NOREPLACE);
}

}  // namespace ckptfs::ops

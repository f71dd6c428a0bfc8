#include "ops/tensors/tag.h"

#include <sys/stat.h>

#include <algorithm>
#include <deque>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "formats/doubles.h"
#include "formats/elements.h"
#include "ops/tree_paths.h"
#include "store/contents/content.h"
#include "vfs/virtual/dcp_names.h"

namespace ckptfs::ops {
namespace {

static_assert(kChunkElements == codec::kBlockElements);

TagFile open_tag_file(Tree& tree, Ino directory, std::string path, const Inode& inode) {
  TensorSource source{.ino = inode.ino, .view = tree.view(inode.ino)};
  source.layout = source.view->layout();
  add_dcp_names(tree, directory, base_name(path), source);
  return {std::move(path), inode, std::move(source.view), std::move(source.layout)};
}

std::optional<Inode> link_target(Tree& tree, const std::string& path) {
  try {
    return find_path(tree, path);
  } catch (const Error& error) {
    if (error.code() != ENOENT && error.code() != ELOOP) throw;
    return std::nullopt;
  }
}

void add_tag_files(Tree& tree, Ino directory, const std::string& folder, Tag& tag) {
  for (const DirectoryEntry& entry : tree.list(directory)) {
    std::string path = join_path(folder, entry.name);
    if (S_ISDIR(entry.mode)) {
      add_tag_files(tree, entry.ino, path, tag);
      continue;
    }
    const auto inode = S_ISLNK(entry.mode) ? link_target(tree, join_path(tag.path, path))
                                           : tree.lookup(directory, entry.name);
    if (inode && S_ISREG(inode->mode)) {
      tag.files.push_back(open_tag_file(tree, directory, std::move(path), *inode));
    }
  }
}

}  // namespace

Tag open_tag(Tree& tree, const std::string& path) {
  Tag tag{.path = path, .inode = find_path(tree, path)};
  if (Tree::is_virtual(tag.inode.ino)) {
    fail(EINVAL, "{} is virtual; name its tag (show and diff reach its views with --joined)", path);
  }
  if (S_ISDIR(tag.inode.mode)) {
    add_tag_files(tree, tag.inode.ino, "", tag);
    std::ranges::sort(tag.files, natural_less, &TagFile::path);
  } else if (S_ISREG(tag.inode.mode)) {
    const Ino directory = find_path(tree, parent_path(path)).ino;
    tag.files.push_back(open_tag_file(tree, directory, std::string(base_name(path)), tag.inode));
  } else {
    fail(EINVAL, "{} is neither a folder nor a regular file", path);
  }
  return tag;
}

std::shared_ptr<const Manifest> packed_manifest(const TagFile& file) {
  const auto* content = dynamic_cast<const Content*>(file.view.get());
  return content != nullptr ? content->manifest() : nullptr;
}

bool is_only_remote(const TagFile& file) {
  const auto* content = dynamic_cast<const Content*>(file.view.get());
  return content != nullptr && content->is_remote();
}

std::string bracketed(std::span<const uint64_t> shape) {
  std::string text;
  for (const uint64_t extent : shape) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return '[' + text + ']';
}

void TagTensor::read(uint64_t first, MutableBytes out) const {
  formats::read_elements(*file->view, *tensor, first, out);
}

void TagTensor::read(uint64_t first, std::span<double> out) const {
  Buffer stored(out.size() * size_of(tensor->dtype));
  read(first, stored.span());
  formats::to_doubles(tensor->dtype, stored.view(), out);
}

std::vector<TagTensor> tensors_of(const Tag& tag) {
  std::vector<TagTensor> tensors;
  for (const TagFile& file : tag.files) {
    for (const formats::Tensor& tensor : file.layout->tensors) tensors.push_back({&file, &tensor});
  }
  return tensors;
}

std::vector<std::optional<size_t>> pair_tensors(std::span<const TagTensor> wanted,
                                                std::span<const TagTensor> offered) {
  std::map<std::pair<std::string_view, std::string_view>, std::deque<size_t>> unpaired;
  for (size_t i = 0; i < offered.size(); ++i) {
    unpaired[{offered[i].file->path, offered[i].name()}].push_back(i);
  }
  struct Namesakes {
    std::vector<size_t> wanted;
    std::vector<size_t> offered;
  };
  std::map<std::string_view, Namesakes> by_name;
  std::vector<std::optional<size_t>> pairs(wanted.size());
  for (size_t i = 0; i < wanted.size(); ++i) {
    std::deque<size_t>& candidates = unpaired[{wanted[i].file->path, wanted[i].name()}];
    if (candidates.empty()) {
      by_name[wanted[i].name()].wanted.push_back(i);
    } else {
      pairs[i] = candidates.front();
      candidates.pop_front();
    }
  }
  for (const auto& [key, candidates] : unpaired) {
    for (const size_t i : candidates) by_name[key.second].offered.push_back(i);
  }
  for (const auto& [name, namesakes] : by_name) {
    if (namesakes.wanted.size() == 1 && namesakes.offered.size() == 1) {
      pairs[namesakes.wanted[0]] = namesakes.offered[0];
    }
  }
  return pairs;
}

bool share_blocks(const TagTensor& a, const TagTensor& b, uint64_t first, uint64_t count) {
  if (a.tensor->dtype != b.tensor->dtype || a.tensor->strides != b.tensor->strides) return false;
  const uint64_t width = size_of(a.tensor->dtype);
  Range bytes{first * width, (first + count) * width};
  if (!a.tensor->strides.empty()) {
    if (a.tensor->shape != b.tensor->shape) return false;
    bytes = {0, a.tensor->span()};
  }
  const auto left = packed_manifest(*a.file);
  const auto right = packed_manifest(*b.file);
  if (!left || !right) return false;
  while (bytes.begin < bytes.end) {
    const BlockMap::Place here = left->map.locate(a.tensor->offset + bytes.begin);
    const BlockMap::Place there = right->map.locate(b.tensor->offset + bytes.begin);
    if (left->blocks[here.block] != right->blocks[there.block] || here.offset != there.offset) {
      return false;
    }
    bytes.begin += std::min(here.size, there.size);
  }
  return true;
}

}  // namespace ckptfs::ops

#include "checkpoint/tag.h"

#include <fmt/ranges.h>
#include <sys/stat.h>

#include <algorithm>
#include <deque>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/frameworks/framework.h"
#include "checkpoint/joined/saved_tensors.h"
#include "codec/codec.h"
#include "formats/elements.h"
#include "store/blocks/manifest.h"
#include "vfs/paths.h"

namespace ckptfs::checkpoint {
namespace {

static_assert(kChunkElements == codec::kBlockElements);

void add_tag_file(Tree& tree, Ino directory, std::string path, const Inode& inode, Tag& tag) {
  TagFile& file = tag.files.emplace_back(open_tag_file(tree, std::move(path), inode));
  ask_frameworks(&Framework::name_tensors, tree, directory, file);
}

void add_tag_files(Tree& tree, Ino directory, const std::string& path, Tag& tag) {
  const Folder folder(tree, join_path(tag.path, path), directory);
  for (const auto& [name, entry] : folder.entries()) {
    if (S_ISDIR(entry.mode)) {
      add_tag_files(tree, entry.ino, join_path(path, name), tag);
    } else if (const auto inode = folder.find(name); inode && S_ISREG(inode->mode)) {
      add_tag_file(tree, directory, join_path(path, name), *inode, tag);
    }
  }
}

// "fc.weight" for "state_dict.fc.weight", if that first key is a dict's.
std::string_view name_in_model(const TagTensor& one) {
  const std::vector<formats::Key>& path = one.tensor->path;
  const bool is_wrapped =
      path.size() > 1 && is_model_key(path[0].text) && one.name().size() > path[0].text.size();
  return std::string_view(one.name()).substr(is_wrapped ? path[0].text.size() + 1 : 0);
}

}  // namespace

Tag open_tag(Tree& tree, const std::string& path) {
  Tag tag{.path = path, .inode = find_path(tree, path)};
  if (std::ranges::any_of(split(path, '/'), is_hidden_name)) {
    fail(EINVAL, "{} is virtual; name its tag (show and diff reach its views with --joined)", path);
  }
  if (S_ISDIR(tag.inode.mode)) {
    add_tag_files(tree, tag.inode.ino, "", tag);
    std::ranges::sort(tag.files, natural_less, &TagFile::path);
  } else if (S_ISREG(tag.inode.mode)) {
    const Ino directory = find_path(tree, parent_path(path)).ino;
    add_tag_file(tree, directory, std::string(base_name(path)), tag.inode, tag);
  } else {
    fail(EINVAL, "{} is neither a folder nor a regular file", path);
  }
  return tag;
}

std::string bracketed(std::span<const uint64_t> shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

void TagTensor::read(uint64_t first, MutableBytes out) const {
  formats::read_elements(*file->view, *tensor, first, out);
}

void TagTensor::read(uint64_t first, std::span<double> out) const {
  formats::read_doubles(*file->view, *tensor, first, out);
}

Buffer TagTensor::read_chunk(uint64_t first) const {
  Buffer chunk(std::min(kChunkElements, tensor->elements() - first) * size_of(tensor->dtype));
  read(first, chunk.span());
  return chunk;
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
  const auto pair_namesakes = [&](const std::map<std::string_view, Namesakes>& groups) {
    for (const auto& [name, namesakes] : groups) {
      if (namesakes.wanted.size() == 1 && namesakes.offered.size() == 1) {
        pairs[namesakes.wanted[0]] = namesakes.offered[0];
      }
    }
  };
  pair_namesakes(by_name);
  std::map<std::string_view, Namesakes> by_name_in_model;
  for (const auto& [name, namesakes] : by_name) {
    if (!namesakes.wanted.empty() && !namesakes.offered.empty()) continue;
    for (const size_t i : namesakes.wanted)
      by_name_in_model[name_in_model(wanted[i])].wanted.push_back(i);
    for (const size_t i : namesakes.offered)
      by_name_in_model[name_in_model(offered[i])].offered.push_back(i);
  }
  pair_namesakes(by_name_in_model);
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
  const auto left = a.file->view->manifest();
  const auto right = b.file->view->manifest();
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

}  // namespace ckptfs::checkpoint

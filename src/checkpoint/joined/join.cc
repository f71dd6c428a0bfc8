#include "checkpoint/joined/join.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/frameworks/framework.h"
#include "checkpoint/joined/elements.h"
#include "checkpoint/joined/safetensors_view.h"
#include "formats/findings.h"
#include "formats/saturating.h"
#include "vfs/paths.h"

namespace ckptfs::checkpoint {
namespace {

using formats::quoted_name;
using formats::saturating_add;
using PieceList = std::vector<const Piece*>;

uint64_t elements_in_box(const WholeTensor& tensor, const Piece& piece) {
  return piece.shape.empty() ? tensor.elements() : formats::elements_in(piece.shape);
}

void check_piece_bounds(const WholeTensor& tensor, const Piece& piece) {
  bool fits = piece.offsets.size() == piece.shape.size() &&
              (piece.shape.empty() || piece.shape.size() == tensor.shape.size()) &&
              saturating_add(piece.first, piece.count) <= elements_in_box(tensor, piece);
  for (size_t axis = 0; fits && axis < piece.shape.size(); ++axis) {
    fits = saturating_add(piece.offsets[axis], piece.shape[axis]) <= tensor.shape[axis];
  }
  const auto refuse = [&](std::string_view what) {
    fail(EINVAL, "the shard of {} in {} {}", quoted_name(tensor.name), piece.file->path, what);
  };
  if (!fits) refuse("reaches outside the tensor");
  if (saturating_add(piece.stored_first, piece.count) > piece.stored->elements()) {
    refuse("is too short");
  }
  const DType stored = value_type_of(piece, tensor.dtype);
  if (size_of(stored) != size_of(tensor.dtype) && !(is_float(stored) && is_float(tensor.dtype))) {
    refuse(fmt::format("is {}, not {}", name_of(stored), name_of(tensor.dtype)));
  }
}

[[noreturn]] void fail_overlap(const WholeTensor& tensor, const Piece& a, const Piece& b) {
  fail(EINVAL, "the shards of {} in {} and {} overlap", quoted_name(tensor.name), a.file->path,
       b.file->path);
}

// One piece for each box, once the flat ranges in each are known not to overlap.
PieceList distinct_boxes(const WholeTensor& tensor) {
  PieceList pieces;
  for (const Piece& piece : tensor.pieces) pieces.push_back(&piece);
  std::ranges::stable_sort(pieces, {}, [](const Piece* piece) {
    return std::tie(piece->offsets, piece->shape, piece->first);
  });
  PieceList boxes;
  const Piece* last = nullptr;
  for (const Piece* piece : pieces) {
    if (last == nullptr || last->offsets != piece->offsets || last->shape != piece->shape) {
      boxes.push_back(piece);
    } else if (last->first + last->count > piece->first) {
      fail_overlap(tensor, *last, *piece);
    }
    last = piece;
  }
  return boxes;
}

size_t most_divided_axis(const PieceList& boxes) {
  std::vector<size_t> cuts;
  for (size_t axis = 0; axis < boxes[0]->shape.size(); ++axis) {
    std::set<uint64_t> offsets;
    for (const Piece* box : boxes) offsets.insert(box->offsets[axis]);
    cuts.push_back(offsets.size());
  }
  return std::ranges::max_element(cuts) - cuts.begin();
}

bool boxes_meet_along(const Piece& a, const Piece& b, size_t axis) {
  return a.offsets[axis] < b.offsets[axis] + b.shape[axis] &&
         b.offsets[axis] < a.offsets[axis] + a.shape[axis];
}

// A sweep along one axis, so that a thousand ranks do not cost a million comparisons a tensor.
void check_boxes_apart(const WholeTensor& tensor, PieceList boxes) {
  if (boxes.size() < 2) return;
  if (boxes[0]->shape.empty()) fail_overlap(tensor, *boxes[0], *boxes[1]);
  const size_t sweep = most_divided_axis(boxes);
  std::ranges::stable_sort(boxes, {}, [&](const Piece* box) { return box->offsets[sweep]; });
  for (auto a = boxes.begin(); a != boxes.end(); ++a) {
    for (auto b = a + 1; b != boxes.end() && boxes_meet_along(**a, **b, sweep); ++b) {
      size_t axis = 0;
      while (axis < tensor.shape.size() && boxes_meet_along(**a, **b, axis)) ++axis;
      if (axis == tensor.shape.size()) fail_overlap(tensor, **a, **b);
    }
  }
}

// Drops empty pieces. Throws EINVAL, naming the tensor, unless the others lie in bounds, are of a
// type that suits it, and hold each of its elements exactly once. Reads no tensor data.
void check_coverage(WholeTensor& tensor) {
  uint64_t covered = 0;
  for (std::vector<Piece>* pieces : {&tensor.pieces, &tensor.replicas}) {
    std::erase_if(*pieces, [](const Piece& piece) { return piece.count == 0; });
    for (const Piece& piece : *pieces) check_piece_bounds(tensor, piece);
  }
  for (const Piece& piece : tensor.pieces) covered = saturating_add(covered, piece.count);
  check_boxes_apart(tensor, distinct_boxes(tensor));
  if (covered != tensor.elements() || covered == UINT64_MAX) {
    fail(EINVAL, "a shard of {} is missing: {} of its {} elements were found",
         quoted_name(tensor.name), covered, tensor.elements());
  }
}

constexpr std::string_view kLatestFile = "latest";

std::string first_file_of(const WholeTensor& tensor) {
  return tensor.pieces.empty() ? "another file" : tensor.pieces[0].file->path;
}

void check_tensor_set(TensorSet& set) {
  try {
    require_joinable(set.tensors);
  } catch (const Error& error) {
    if (set.problem.empty()) set.problem = error.what();
  }
  if (!set.problem.empty()) set.tensors.clear();
}

JoinedTag checked(JoinedTag joined, const Folder& folder) {
  if (joined.folder.empty()) joined.folder = folder.path();
  for (const Role role : kJoinedRoles) check_tensor_set(joined.set(role));
  return joined;
}

std::optional<JoinedTag> join_own_files(const Folder& folder) {
  auto joined = ask_frameworks(&Framework::join, folder);
  if (!joined) return std::nullopt;
  return checked(std::move(*joined), folder);
}

std::string latest_name_in(const Folder& folder) {
  std::string name = folder.read_text(kLatestFile, 4 * kKiB);
  constexpr std::string_view kSpace = " \t\r\n";
  name.erase(name.find_last_not_of(kSpace) + 1);
  return name.erase(0, name.find_first_not_of(kSpace));
}

std::optional<Folder> follow_latest(const Folder& folder) {
  if (!folder.has_file(kLatestFile)) return std::nullopt;
  const std::string name = latest_name_in(folder);
  auto tag = name.empty() ? std::nullopt : folder.subfolder(name);
  if (!tag) {
    fail(ENOENT, "{} names {}, which is not a folder beside it",
         join_path(folder.path(), kLatestFile), formats::quoted_name(name));
  }
  return tag;
}

// A run's `latest` may name a Hugging Face checkpoint, whose own names the DeepSpeed tag.
std::optional<JoinedTag> find_through_latest(const Folder& folder, int hops_left) {
  std::optional<Folder> latest;
  try {
    latest = follow_latest(folder);
  } catch (const Error&) {
    // People delete the DeepSpeed tag inside a Hugging Face checkpoint, and keep the model.
    if (!has_model_config(folder)) throw;
    if (auto own = kPretrained.join(folder)) return checked(std::move(*own), folder);
    throw;
  }
  if (!latest) return join_own_files(folder);
  if (hops_left == 0) fail(ELOOP, "its {} files lead in a circle", kLatestFile);
  if (auto joined = find_through_latest(*latest, hops_left - 1)) return joined;
  fail(ENOENT, "the file {} names {}, which holds no checkpoint", kLatestFile, latest->path());
}

}  // namespace

std::optional<JoinedTag> join_folder(const Folder& folder) {
  constexpr int kMostHops = 8;
  return find_through_latest(folder, kMostHops);
}

std::optional<JoinedTag> join_shards(const Folder& folder) {
  for (const Framework* framework : all_frameworks()) {
    if (framework->join == nullptr || framework == &kPretrained) continue;
    if (auto joined = framework->join(folder)) return checked(std::move(*joined), folder);
  }
  return std::nullopt;
}

void require_joinable(std::vector<WholeTensor>& tensors) {
  std::unordered_map<std::string_view, const WholeTensor*> by_name;
  for (WholeTensor& tensor : tensors) {
    const auto [other, is_new] = by_name.emplace(tensor.name, &tensor);
    if (!is_new) {
      fail(EINVAL, "two tensors are named {}, in {} and in {}", formats::quoted_name(tensor.name),
           first_file_of(*other->second), first_file_of(tensor));
    }
    check_coverage(tensor);
  }
}

JoinedTag join_tag(Tree& tree, const std::string& path) {
  const Inode inode = find_path(tree, path);
  const std::string shown = path.empty() ? "the top folder" : path;
  if (Tree::is_virtual(inode.ino)) fail(EINVAL, "{} is a virtual file; name its tag", shown);
  JoinedTag joined;
  try {
    if (S_ISDIR(inode.mode)) {
      auto found = join_folder(Folder::watched(tree, inode.ino));
      if (!found) fail(ENOENT, "it holds no model; name a tag, or a file with tensors");
      joined = std::move(*found);
    } else {
      const Folder parent = Folder::watched(tree, find_path(tree, parent_path(path)).ino);
      joined = checked(read_named_file(parent, std::string(base_name(path))), parent);
    }
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", shown, error.what());
  }
  for (const Role role : kJoinedRoles) {
    std::string& problem = joined.set(role).problem;
    if (!problem.empty()) problem = fmt::format("{}: {}", shown, problem);
  }
  return joined;
}

Tag open_joined_tag(Tree& tree, const std::string& path,
                    const std::function<void(const std::string&)>& warn) {
  JoinedTag joined = join_tag(tree, path);
  if (!joined.model.problem.empty()) throw Error(EINVAL, joined.model.problem);
  Tag tag{.path = path, .inode = find_path(tree, path)};
  tag.inode.mode = S_IFDIR;  // even one file has a folder of views
  for (const Role role : kJoinedRoles) {
    TensorSet& set = joined.set(role);
    if (!set.problem.empty()) {
      warn(fmt::format("{} is left out: {}", view_name_of(role), set.problem));
    }
    if (set.tensors.empty()) continue;
    const auto view = open_safetensors_view(tree, std::move(set.tensors));
    tag.files.push_back({view_name_of(role),
                         {.mode = S_IFREG, .size = view->size()},
                         view,
                         view->identity(),
                         view->layout()});
  }
  return tag;
}

}  // namespace ckptfs::checkpoint

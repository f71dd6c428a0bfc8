#include "ops/derive/lineup.h"

#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "base/text.h"
#include "formats/findings.h"
#include "ops/tensors/tag_editor.h"

namespace ckptfs::ops {
namespace {

// A tensor that was excluded by name must not change through another view of its storage.
void require_excluded_apart(std::span<const TagTensor> tensors, const NameFilter& filter) {
  if (filter.exclude.empty()) return;
  const std::vector<size_t> owners = storage_owners(tensors);
  for (const std::vector<size_t>& group : overlapping_groups(tensors)) {
    for (const size_t left_out : group) {
      if (!filter.excludes(tensors[left_out].file->path, tensors[left_out].name())) continue;
      for (const size_t i : group) {
        const bool is_related =
            owners[i] == left_out || owners[left_out] == i ||
            (owners[i] == owners[left_out] && is_same_view(tensors[i], tensors[left_out]));
        if (!is_related || !filter.admits(tensors[i])) continue;
        fail(EINVAL, "{} shares its storage with {}; exclude both or neither",
             formats::quoted_name(tensors[left_out].name()),
             formats::quoted_name(tensors[i].name()));
      }
    }
  }
}

// Whether two views lie in their owners in the same way.
bool lie_alike(const TagTensor& view, const TagTensor& owner, const TagTensor& other_view,
               const TagTensor& other_owner) {
  const auto steps = [](const TagTensor& inner, const TagTensor& outer) {
    return (inner.tensor->offset - outer.tensor->offset) / size_of(inner.tensor->dtype);
  };
  return other_view.file == other_owner.file &&
         steps(view, owner) == steps(other_view, other_owner) &&
         view.tensor->shape == other_view.tensor->shape &&
         view.tensor->strides == other_view.tensor->strides &&
         owner.tensor->strides == other_owner.tensor->strides;
}

std::string some_names_of(std::span<const TagTensor> tensors) {
  const std::string name = formats::quoted_name(tensors.front().name());
  return tensors.size() == 1 ? name : fmt::format("{} and {} more", name, tensors.size() - 1);
}

}  // namespace

Lineup::Lineup(Tree& tree, const std::vector<std::string>& paths, const NameFilter& filter,
               ChunkRunner& runner)
    : runner_(runner), extras_(paths.size()) {
  for (const std::string& path : paths) tags_.push_back(checkpoint::open_tag(tree, path));
  for (const Tag& each : tags_) require_chosen_files_readable(each, filter);
  idle_excludes_ = remarks_on_idle_excludes(tags_, filter);
  const std::vector<TagTensor> all = tensors_of(tags_[0]);
  std::vector<LineupRow> rows;
  rows.reserve(all.size());
  for (const TagTensor& tensor : all) rows.push_back({.in = {tensor}});
  filter.require_matches_among(all);
  require_excluded_apart(all, filter);

  for (size_t input = 1; input < tags_.size(); ++input) {
    const std::vector<TagTensor> offered = tensors_of(tags_[input]);
    const std::vector<std::optional<size_t>> pairs = pair_tensors(all, offered);
    std::vector<bool> is_paired(offered.size());
    for (size_t i = 0; i < all.size(); ++i) {
      const std::optional<size_t>& pair = pairs[i];
      rows[i].in.push_back(pair ? std::optional(offered[*pair]) : std::nullopt);
      if (pair) is_paired[*pair] = true;
    }
    for (size_t i = 0; i < offered.size(); ++i) {
      if (!is_paired[i] && filter.admits(offered[i])) extras_[input].push_back(offered[i]);
    }
  }
  std::erase_if(rows, [&](const LineupRow& row) { return !filter.admits(row.own()); });
  std::vector<TagTensor> chosen;
  chosen.reserve(rows.size());
  for (const LineupRow& row : rows) chosen.push_back(row.own());
  if (std::ranges::none_of(chosen, [](const TagTensor& t) { return is_float(t.tensor->dtype); })) {
    fail(EINVAL, "{} has no floating-point tensors that {}; `ckptfs show` lists what it holds",
         paths[0], chosen.size() == all.size() ? "ckptfs can read" : "the patterns choose");
  }
  add_rows(chosen, std::move(rows));
}

void Lineup::add_rows(std::span<const TagTensor> chosen, std::vector<LineupRow> rows) {
  const std::vector<size_t> owners = storage_owners(chosen);
  std::vector<bool> is_follower(rows.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    if (owners[i] == i || !is_float(chosen[i].tensor->dtype)) continue;
    is_follower[i] = follows(rows[i], rows[owners[i]]);
    if (is_follower[i]) rows[owners[i]].followers.push_back(chosen[i].name());
  }
  for (size_t i = 0; i < rows.size(); ++i) {
    if (!is_follower[i]) rows_.push_back(std::move(rows[i]));
  }
}

// Whether working on `owner` gives `view` its right values too.
bool Lineup::follows(const LineupRow& view, LineupRow& owner) const {
  const bool is_twin = is_same_view(view.own(), owner.own());
  for (size_t input = 1; input < tags_.size(); ++input) {
    const std::optional<TagTensor>& other_view = view.in[input];
    std::optional<TagTensor>& other_owner = owner.in[input];
    if (!other_view) continue;
    const bool has_same_shape = view.own().tensor->shape == owner.own().tensor->shape;
    if (!is_twin || !has_same_shape) {
      if (!other_owner || !lie_alike(view.own(), owner.own(), *other_view, *other_owner)) {
        return false;
      }
    } else if (!other_owner) {
      other_owner = other_view;  // safetensors keeps just one of the tied names
    } else if (!same_values(*other_view, *other_owner)) {
      fail(EINVAL,
           "{} and {} are tied in {} but differ in {}, so the result cannot hold both; put that "
           "tag first, or exclude both",
           formats::quoted_name(owner.own().name()), formats::quoted_name(view.own().name()),
           tags_[0].path, tags_[input].path);
    }
  }
  return true;
}

const TagTensor& Lineup::counterpart(const LineupRow& row, size_t input) const {
  const TagTensor& own = row.own();
  const std::optional<TagTensor>& other = row.in[input];
  const std::string name = formats::quoted_name(own.name());
  if (!other) {
    fail(ENOENT, "{} of {} in {} is not in {}; leave it out with --exclude", name, own.file->path,
         tags_[0].path, tags_[input].path);
  }
  const formats::Tensor& found = *other->tensor;
  if (!is_float(found.dtype)) {
    fail(EINVAL, "{} is {} in {} but {} in {}; leave it out with --exclude", name,
         name_of(own.tensor->dtype), tags_[0].path,
         found.foreign_type.empty() ? name_of(found.dtype) : printable(found.foreign_type),
         tags_[input].path);
  }
  if (found.shape != own.tensor->shape) {
    fail(EINVAL, "{} has the shape {} in {} but {} in {}; leave it out with --exclude", name,
         bracketed(own.tensor->shape), tags_[0].path, bracketed(found.shape), tags_[input].path);
  }
  return *other;
}

bool Lineup::same_values(const TagTensor& a, const TagTensor& b) const {
  const formats::Tensor& left = *a.tensor;
  const formats::Tensor& right = *b.tensor;
  if (left.shape != right.shape || left.foreign_type != right.foreign_type) return false;
  const bool has_one_type = left.dtype == right.dtype;
  if (!has_one_type && !(is_float(left.dtype) && is_float(right.dtype))) return false;
  if (is_same_view(a, b)) return true;
  std::atomic<bool> same = true;
  runner_.for_each_chunk("Comparing", {&a, 1}, [&](const TensorChunk& chunk) {
    if (!same || share_blocks(a, b, chunk.first, chunk.count)) return;
    const auto comparable = [&](const TagTensor& tensor) {
      if (has_one_type) return tensor.read_chunk(chunk.first);
      Buffer wide(chunk.count * sizeof(double));
      tensor.read(chunk.first, std::span(reinterpret_cast<double*>(wide.data()), chunk.count));
      return wide;
    };
    if (!same_bytes(comparable(a).view(), comparable(b).view())) same = false;
  });
  return same;
}

bool Lineup::keep_unless_float(const LineupRow& row) {
  const TagTensor& own = row.own();
  if (is_float(own.tensor->dtype)) return false;
  for (size_t input = 1; input < tags_.size(); ++input) {
    const std::optional<TagTensor>& other = row.in[input];
    if (!other || same_values(own, *other)) continue;
    if (own.tensor->dtype == DType::bytes) {
      fail(ENOTSUP,
           "{} differs between {} and {}, and ckptfs cannot compute with its type {}; leave it "
           "out with --exclude",
           formats::quoted_name(own.name()), tags_[0].path, tags_[input].path,
           printable(own.tensor->foreign_type));
    }
    differing_integers_.push_back(own);
    break;
  }
  return true;
}

std::vector<std::string> Lineup::remarks() const {
  std::vector<std::string> remarks = idle_excludes_;
  if (!differing_integers_.empty()) {
    remarks.push_back(fmt::format("integer tensors that differ were kept as in {}: {}",
                                  tags_[0].path, some_names_of(differing_integers_)));
  }
  for (size_t input = 1; input < tags_.size(); ++input) {
    if (extras_[input].empty()) continue;
    remarks.push_back(fmt::format("tensors of {} that {} lacks were left out: {}",
                                  tags_[input].path, tags_[0].path, some_names_of(extras_[input])));
  }
  return remarks;
}

}  // namespace ckptfs::ops

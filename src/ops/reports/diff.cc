#include "ops/reports/diff.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "ops/reports/value_change.h"

namespace ckptfs::ops {
namespace {

struct DiffedPair {
  const TagTensor* before = nullptr;
  const TagTensor* after = nullptr;
  ValueChange sums;  // over the chunks that the cosine covers

  bool is_comparable() const {
    return before != nullptr && after != nullptr && are_comparable(*before->tensor, *after->tensor);
  }
  bool is_retyped() const {
    return before->tensor->dtype != after->tensor->dtype ||
           before->tensor->foreign_type != after->tensor->foreign_type;
  }
  // A tensor with nothing to compare it with is still searched for NaN and Inf.
  bool is_read() const {
    return is_comparable() || (after != nullptr && is_float(after->tensor->dtype));
  }
};

std::vector<DiffedPair> pairs_to_diff(const std::vector<TagTensor>& before,
                                      const std::vector<TagTensor>& after,
                                      const NameFilter& filter) {
  const auto counterparts = pair_tensors(after, before);
  std::vector<bool> is_paired(before.size());
  std::vector<DiffedPair> pairs;
  for (size_t i = 0; i < after.size(); ++i) {
    if (counterparts[i]) is_paired[*counterparts[i]] = true;
    pairs.push_back({counterparts[i] ? &before[*counterparts[i]] : nullptr, &after[i]});
  }
  for (size_t i = 0; i < before.size(); ++i) {
    if (!is_paired[i]) pairs.push_back({&before[i], nullptr});
  }
  std::vector<TagTensor> both = before;
  both.insert(both.end(), after.begin(), after.end());
  filter.require_matches_among(both);
  std::erase_if(pairs, [&](const DiffedPair& pair) {
    return !filter.admits(pair.after != nullptr ? *pair.after : *pair.before);
  });
  return pairs;
}

void measure_pairs(std::vector<DiffedPair>& pairs, bool whole_cosine, ThreadPool& pool,
                   const Progress& progress) {
  uint64_t total_bytes = 0;
  for (const DiffedPair& pair : pairs) {
    if (!pair.is_read()) continue;
    total_bytes += pair.after->tensor->value_bytes();
  }
  // Equal chunks count alike whether or not they are shared, so packing changes no result.
  ChunkMeter meter(pool, progress, total_bytes, [&](const auto& chunk, const ValueChange& change) {
    if (whole_cosine || change.changed > 0 || chunk.before == nullptr) {
      pairs[chunk.owner].sums += change;
    }
  });
  for (size_t i = 0; i < pairs.size(); ++i) {
    if (!pairs[i].is_read()) continue;
    const TagTensor* before = pairs[i].is_comparable() ? pairs[i].before : nullptr;
    const TagTensor& after = *pairs[i].after;
    const bool reads_all =
        whole_cosine && !ComparedChunk{before, &after, 0, after.tensor->elements()}.is_shared();
    for_each_chunk_of(before, after, i, [&](const ComparedChunk& chunk) {
      if (!reads_all && chunk.is_shared()) {
        meter.skip(chunk);
      } else {
        meter.add(chunk);
      }
    });
  }
  meter.flush();
}

DiffStatus status_of_pair(const DiffedPair& pair) {
  if (pair.before == nullptr) return DiffStatus::added;
  if (pair.after == nullptr) return DiffStatus::removed;
  // The shape of an unknown type counts bytes, so it changes with the type.
  const bool is_foreign =
      pair.before->tensor->dtype == DType::bytes || pair.after->tensor->dtype == DType::bytes;
  if (is_foreign && pair.is_retyped()) return DiffStatus::retyped;
  if (pair.before->tensor->shape != pair.after->tensor->shape) return DiffStatus::reshaped;
  if (pair.is_retyped()) return DiffStatus::retyped;
  return pair.sums.changed > 0 ? DiffStatus::changed : DiffStatus::unchanged;
}

TensorDiff describe_pair(const DiffedPair& pair) {
  const ValueChange& sums = pair.sums;
  TensorDiff diff{.file = (pair.after != nullptr ? pair.after : pair.before)->file->path,
                  .status = status_of_pair(pair),
                  .new_nan = sums.new_nan,
                  .new_inf = sums.new_inf};
  if (pair.before != nullptr) diff.before = *pair.before->tensor;
  if (pair.after != nullptr) diff.after = *pair.after->tensor;
  if (!pair.is_comparable()) return diff;
  diff.changed = sums.changed;
  if (sums.changed > 0 && diff.after->dtype == DType::bytes) return diff;
  diff.max_abs = static_cast<double>(sums.max_abs);
  diff.l2 = static_cast<double>(std::sqrt(sums.squared_distance));
  diff.cosine_elements = sums.changed > 0 ? sums.elements : diff.after->elements();
  const long double norms = std::sqrt(sums.squares_before) * std::sqrt(sums.squares_after);
  if (sums.changed == 0) {
    diff.cosine = 1.0;
  } else if (norms > 0) {
    diff.cosine = std::clamp(static_cast<double>(sums.dot / norms), -1.0, 1.0);
  }
  return diff;
}

bool moved_more(const TensorDiff& a, const TensorDiff& b) {
  const auto rank = [](const TensorDiff& diff) {
    return std::tuple(!diff.blew_up(), -diff.l2.value_or(0), diff.status);
  };
  return rank(a) < rank(b);
}

bool files_have_same_bytes(const TagFile& a, const TagFile& b, const Progress& progress) {
  const formats::Tensor whole{.shape = {a.view->size()}};
  if (b.view->size() != whole.elements()) return false;
  const TagTensor left{&a, &whole};
  const TagTensor right{&b, &whole};
  for (uint64_t first = 0; first < whole.elements(); first += kChunkElements) {
    const ComparedChunk chunk{&left, &right, first,
                              std::min(kChunkElements, whole.elements() - first)};
    if (!chunk.is_shared() && measure_chunk(chunk).changed > 0) return false;
    if (progress) progress(first, whole.elements());
  }
  return true;
}

std::vector<FileDiff> diff_files(const Tag& before, const Tag& after,
                                 const std::vector<TensorDiff>& tensors, const Progress& progress) {
  std::set<std::string_view> known_to_differ;
  for (const TensorDiff& tensor : tensors) {
    if (tensor.status != DiffStatus::unchanged) known_to_differ.insert(tensor.file);
  }
  std::map<std::string_view, const TagFile*> unpaired;
  for (const TagFile& file : before.files) unpaired[file.path] = &file;
  std::vector<FileDiff> files;
  for (const TagFile& file : after.files) {
    const auto old = unpaired.extract(file.path);
    if (!old) {
      files.push_back({file.path, DiffStatus::added});
    } else if (known_to_differ.contains(file.path) ||
               !files_have_same_bytes(*old.mapped(), file, progress)) {
      files.push_back({file.path, DiffStatus::changed});
    } else {
      files.push_back({file.path, DiffStatus::unchanged});
    }
  }
  for (const auto& [path, file] : unpaired) files.push_back({file->path, DiffStatus::removed});
  return files;
}

}  // namespace

std::string_view name_of(DiffStatus status) {
  constexpr std::array<std::string_view, 6> kNames{"changed", "retyped", "reshaped",
                                                   "added",   "removed", "unchanged"};
  return kNames.at(static_cast<size_t>(status));
}

Tag as_counterpart_of(const Tag& after, Tag before) {
  if (S_ISREG(before.inode.mode) && S_ISREG(after.inode.mode)) {
    before.files.at(0).path = after.files.at(0).path;
  }
  return before;
}

TagDiff diff_tags(const Tag& before, const Tag& after, const DiffOptions& options, ThreadPool& pool,
                  const Progress& progress) {
  const Tag old = as_counterpart_of(after, before);
  const std::vector<TagTensor> old_tensors = tensors_of(old);
  const std::vector<TagTensor> new_tensors = tensors_of(after);
  std::vector<DiffedPair> pairs = pairs_to_diff(old_tensors, new_tensors, options.filter);
  measure_pairs(pairs, options.whole_cosine, pool, progress);

  TagDiff diff;
  for (const DiffedPair& pair : pairs) diff.tensors.push_back(describe_pair(pair));
  std::ranges::stable_sort(diff.tensors, moved_more);
  if (options.compares_files && options.filter.include.empty() && options.filter.exclude.empty()) {
    diff.files = diff_files(old, after, diff.tensors, progress);
  }
  return diff;
}

}  // namespace ckptfs::ops

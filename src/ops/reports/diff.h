#pragma once

#include "base/thread_pool.h"
#include "ops/tensors/name_filter.h"
#include "ops/vocabulary.h"

namespace ckptfs::ops {

// A tensor with a new shape and a new type is `reshaped`.
enum class DiffStatus : uint8_t { changed, retyped, reshaped, added, removed, unchanged };
std::string_view name_of(DiffStatus status);

// What is missing cannot be measured: the shapes differ, or the type is not one of numbers.
struct TensorDiff {
  std::string file;  // in the second tag, unless the tensor was removed
  DiffStatus status = DiffStatus::unchanged;
  std::optional<formats::Tensor> before;
  std::optional<formats::Tensor> after;

  std::optional<uint64_t> changed;
  // These three leave out the places where either side is NaN or infinite.
  std::optional<double> max_abs;
  std::optional<double> l2;
  std::optional<double> cosine;  // also missing when one side is all zeros
  uint64_t cosine_elements = 0;  // how many places the cosine covers
  uint64_t new_nan = 0;
  uint64_t new_inf = 0;

  const formats::Tensor& tensor() const { return after ? *after : *before; }
  bool blew_up() const { return new_nan + new_inf > 0; }
};

struct FileDiff {
  std::string file;
  DiffStatus status = DiffStatus::unchanged;  // added, removed, changed or unchanged
};

struct TagDiff {
  std::vector<TensorDiff> tensors;  // new NaN or Inf first, then by falling L2 norm
  std::vector<FileDiff> files;      // by their bytes; none if a filter was given
};

struct DiffOptions {
  NameFilter filter;
  // The cosine covers only the chunks that hold a change, so that shared blocks need no decoding.
  // With this it covers all of each changed tensor.
  bool whole_cosine = false;
  bool compares_files = true;  // byte by byte, for TagDiff::files
};

// Streams both tags in bounded memory. Throws ENOENT for an include pattern that matches nothing.
TagDiff diff_tags(const Tag& before, const Tag& after, const DiffOptions& options, ThreadPool& pool,
                  const Progress& progress = {});

// `before`, made ready for pair_tensors(): two loose files are counterparts whatever their names.
Tag as_counterpart_of(const Tag& after, Tag before);

}  // namespace ckptfs::ops

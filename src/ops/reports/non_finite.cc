#include "ops/reports/non_finite.h"

#include "ops/reports/roles.h"
#include "ops/reports/value_change.h"

namespace ckptfs::ops {

std::vector<NonFiniteTensor> find_non_finite(const Tag& tag, const Tag* clean,
                                             const NameFilter& filter, ThreadPool& pool,
                                             const Progress& progress) {
  std::vector<TagTensor> tensors = tensors_of(tag);
  std::erase_if(tensors, [&](const TagTensor& one) {
    return !is_float(one.tensor->dtype) || !filter.admits(one);
  });
  const auto known = clean != nullptr ? tensors_of(*clean) : std::vector<TagTensor>();
  const auto pairs = pair_tensors(tensors, known);

  std::vector<NonFiniteTensor> found;
  uint64_t total_bytes = 0;
  for (const TagTensor& one : tensors) {
    found.push_back({one.file->path, one.name()});
    total_bytes += one.tensor->elements() * size_of(one.tensor->dtype);
  }
  ChunkMeter meter(pool, progress, total_bytes, [&](const auto& chunk, const ValueChange& sums) {
    found[chunk.owner].nan += sums.new_nan;
    found[chunk.owner].inf += sums.new_inf;
  });
  for (size_t i = 0; i < tensors.size(); ++i) {
    const bool is_known = pairs[i] && are_comparable(*known[*pairs[i]].tensor, *tensors[i].tensor);
    for_each_chunk_of(is_known ? &known[*pairs[i]] : nullptr, tensors[i], i,
                      [&](ComparedChunk chunk) {
                        if (chunk.is_shared()) return meter.skip(chunk);
                        chunk.before = nullptr;
                        meter.add(chunk);
                      });
  }
  meter.flush();
  std::erase_if(found, [](const NonFiniteTensor& one) {
    return one.nan == 0 &&
           (one.inf == 0 || role_of_tensor(one.file, one.name) == TensorRole::other);
  });
  return found;
}

}  // namespace ckptfs::ops

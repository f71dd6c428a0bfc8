#include "ops/tensors/chunk_runner.h"

#include <algorithm>

#include "formats/floats.h"

namespace ckptfs::ops {

ChunkRunner::ChunkRunner(Tree& tree, StageProgress progress)
    : pool_(tree.store().workers().size(), ThreadPool::Priority::normal),
      progress_(std::move(progress)) {}

Progress ChunkRunner::progress_of(const std::string& stage) const {
  return progress_ ? progress_(stage) : Progress();
}

void ChunkRunner::for_each_batch(const std::string& stage, std::span<const TagTensor> tensors,
                                 const std::function<void(std::span<const TensorChunk>)>& body) {
  const size_t batch_size = size_t{4} * std::max(pool_.size(), 1U);
  const Progress progress = progress_of(stage);
  uint64_t total = 0;
  for (const TagTensor& tensor : tensors) {
    total += tensor.tensor->elements() * size_of(tensor.tensor->dtype);
  }
  uint64_t done = 0;
  std::vector<TensorChunk> batch;
  const auto run_batch = [&] {
    body(batch);
    batch.clear();
    if (progress) progress(done, total);
  };
  for (size_t i = 0; i < tensors.size(); ++i) {
    const uint64_t elements = tensors[i].tensor->elements();
    for (uint64_t first = 0; first < elements; first += kChunkElements) {
      batch.push_back({i, first, std::min(kChunkElements, elements - first)});
      done += batch.back().count * size_of(tensors[i].tensor->dtype);
      if (batch.size() == batch_size) run_batch();
    }
  }
  if (!batch.empty()) run_batch();
}

void ChunkRunner::for_each_chunk(const std::string& stage, std::span<const TagTensor> tensors,
                                 const std::function<void(const TensorChunk&)>& body) {
  for_each_batch(stage, tensors, [&](std::span<const TensorChunk> batch) {
    pool_.for_each(batch.size(), [&](size_t i) { body(batch[i]); });
  });
}

ChunkValues<double> chunk_as_doubles(DType type, const Buffer& stored) {
  ChunkValues<double> values(stored.size() / size_of(type));
  formats::to_doubles(type, stored.view(), values.span());
  return values;
}

}  // namespace ckptfs::ops

#pragma once

#include "base/thread_pool.h"
#include "ops/vocabulary.h"

namespace ckptfs::ops {

// At most kChunkElements elements of the tensor with that index.
struct TensorChunk {
  size_t tensor = 0;
  uint64_t first = 0;
  uint64_t count = 0;
};

// Says what long work is doing, and how far it has come. It may be empty.
using StageProgress = std::function<Progress(const std::string& stage)>;

// Goes through tensors chunk by chunk on the store's number of threads. Not thread-safe.
class ChunkRunner {
 public:
  ChunkRunner(Tree& tree, StageProgress progress);

  // Hands over all chunks in order, a few for each thread at a time.
  void for_each_batch(const std::string& stage, std::span<const TagTensor> tensors,
                      const std::function<void(std::span<const TensorChunk>)>& body);
  // Calls `body` from several threads at once.
  void for_each_chunk(const std::string& stage, std::span<const TagTensor> tensors,
                      const std::function<void(const TensorChunk&)>& body);

  ThreadPool& pool() { return pool_; }
  Progress progress_of(const std::string& stage) const;

 private:
  ThreadPool pool_;
  StageProgress progress_;
};

// Uninitialized values in a recycled buffer.
template <typename T>
class ChunkValues {
 public:
  explicit ChunkValues(size_t count = 0) : buffer_(count * sizeof(T)) {}
  std::span<T> span() { return {reinterpret_cast<T*>(buffer_.data()), buffer_.size() / sizeof(T)}; }

 private:
  Buffer buffer_;
};

ChunkValues<double> chunk_as_doubles(DType type, const Buffer& stored);

}  // namespace ckptfs::ops

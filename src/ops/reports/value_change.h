#pragma once

#include "base/thread_pool.h"
#include "ops/vocabulary.h"

// Measures how the values of two tensors differ, a chunk at a time. Thread-safe.
namespace ckptfs::ops {

// Sums over some of the places of a tensor. Those of the values leave out each place where either
// side is NaN or infinite. They are long doubles so that the squares of f64 values fit.
struct ValueChange {
  uint64_t elements = 0;  // that the sums cover
  uint64_t changed = 0;   // in their bits, or in their value where the types differ
  uint64_t new_nan = 0;
  uint64_t new_inf = 0;
  long double max_abs = 0;
  long double squared_distance = 0;
  long double dot = 0;
  long double squares_before = 0;
  long double squares_after = 0;

  ValueChange& operator+=(const ValueChange& other);
};

// Up to kChunkElements elements of one tensor, and the tensor to compare them with. It borrows.
struct ComparedChunk {
  const TagTensor* before = nullptr;  // of the same shape; if null, only NaN and Inf are counted
  const TagTensor* after = nullptr;
  uint64_t first = 0;
  uint64_t count = 0;
  size_t owner = 0;  // for the caller to tell its tensors apart

  // Whether both sides are known to be equal without decoding them.
  bool is_shared() const;
};

// Whether values can be compared place by place: the shapes are equal, and either the types are
// too or ckptfs knows both.
bool are_comparable(const formats::Tensor& a, const formats::Tensor& b);

void for_each_chunk_of(const TagTensor* before, const TagTensor& after, size_t owner,
                       const std::function<void(const ComparedChunk&)>& visit);

ValueChange measure_chunk(const ComparedChunk& chunk);

// Measures chunks on a pool, a batch at a time. Results reach `take` on the caller's thread and in
// the order of add(), so that sums do not depend on the number of threads. For one thread.
class ChunkMeter {
 public:
  using Take = std::function<void(const ComparedChunk&, const ValueChange&)>;

  // `progress` is told of the bytes of `after` sides, out of `total_bytes`.
  ChunkMeter(ThreadPool& pool, Progress progress, uint64_t total_bytes, Take take);

  void add(const ComparedChunk& chunk);
  // Counts a chunk as done without measuring it.
  void skip(const ComparedChunk& chunk);
  // Must follow the last add().
  void flush();

 private:
  ThreadPool& pool_;
  const Progress progress_;
  const uint64_t total_bytes_;
  const Take take_;
  uint64_t done_bytes_ = 0;
  std::vector<ComparedChunk> waiting_;
};

}  // namespace ckptfs::ops

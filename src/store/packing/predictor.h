#pragma once

#include <deque>

#include "store/core/core.h"
#include "store/packs/block_writer.h"

namespace ckptfs {

// Codes the blocks of one file's matrices as low-rank or scaled updates, where that beats the
// ordinary delta. Thread-safe. It borrows all that it is given.
class Predictor {
 public:
  // `predecessors` is empty, or has one entry for each block of `map`.
  Predictor(Core& core, BlockWriter& writer, const ByteSource& file, const BlockMap& map,
            std::span<const BlockId> predecessors)
      : core_(core), writer_(writer), file_(file), map_(map), predecessors_(predecessors) {}

  // A BlockWriter::Proposal. The result may be the ordinary coding, which it has had to make.
  std::optional<CodedBlock> code(size_t block, const codec::BlockShape& shape, ByteView bytes);

 private:
  struct Job;
  struct Fit;
  struct Tensor;
  struct Window;
  enum class Reach : uint8_t { origin, predecessor };

  Chain chain_before(size_t block) const;
  static ChainView base_in(ChainView chain, Reach reach);
  std::shared_ptr<Tensor> tensor_of(size_t block);
  bool is_worth_a_look(bool has_hint);

  void try_scaled(Job& job);
  bool follows_fit(Job& job, Tensor& tensor);
  void try_low_rank(Job& job, Tensor& tensor, bool has_hint);
  std::shared_ptr<Fit> fit(Job& job, Reach reach);
  void extend(Window& window, const Job& job, Reach reach, size_t rows) const;
  bool try_fit(Job& job, Fit& fit);

  Core& core_;
  BlockWriter& writer_;
  const ByteSource& file_;
  const BlockMap& map_;
  const std::span<const BlockId> predecessors_;

  Mutex mutex_;
  std::deque<std::shared_ptr<Tensor>> recent_ GUARDED_BY(mutex_);
  size_t misses_ GUARDED_BY(mutex_) = 0;  // fits that came to nothing since the last that paid
  size_t passed_ GUARDED_BY(mutex_) =
      0;  // chances to fit that were let go since the last one taken
};

}  // namespace ckptfs

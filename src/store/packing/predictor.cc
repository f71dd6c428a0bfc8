#include "store/packing/predictor.h"

#include "base/log.h"
#include "codec/low_rank_fit.h"
#include "codec/scaled.h"

namespace ckptfs {
namespace {

// A delta that is already this small a part of its block is left alone.
constexpr size_t kTinyDeltaDivisor = 256;
// A prediction can cost several dense decodes, which is more than the chain's budget counts.
constexpr ptrdiff_t kMostPredictionsInChain = 2;
constexpr size_t kMostMissesInTensor = 2;
constexpr size_t kMostMissesOnHints = 3;
constexpr size_t kFewestFittedRows = 384;
constexpr size_t kFittedRowsPerRank = 8;
constexpr size_t kMostFittedBlocks = 16;
constexpr size_t kTriesBeforeSkipping = 2;
constexpr size_t kTryEvery = 4;
// A block that a fit codes to within this factor of its first block is taken to be like that one.
constexpr double kLikeFirstBlock = 1.25;

bool is_prediction(const BlockRecord& link) {
  return link.coding == codec::Coding::low_rank || link.coding == codec::Coding::scaled;
}

double burden_of(const codec::Encoded& encoded) {
  return static_cast<double>(encoded.payload.size()) + encoded.cost * 1000.0 * codec::kBytesPerNano;
}

}  // namespace

// One block, and the best coding of it so far.
struct Predictor::Job {
  BlockDecoder& decoder;
  size_t block;
  codec::BlockShape shape;
  ByteView bytes;
  Chain chain;
  CodedBlock best;
  std::shared_ptr<const Fit> coded_fit;  // what `fitted` was made with
  std::optional<codec::Encoded> fitted;
  std::array<Buffer, 2> bases;  // by reach, once decoded

  std::vector<Reach> reaches() const {
    if (base_in(chain, Reach::origin).size() == chain.size()) return {Reach::origin};
    if (std::ranges::count_if(chain, is_prediction) >= kMostPredictionsInChain) {
      return {Reach::origin};
    }
    return {Reach::origin, Reach::predecessor};
  }

  codec::Update update(Reach reach) {
    Buffer& base = bases[static_cast<size_t>(reach)];
    if (base.size() == 0) {
      base = decoder.decode(base_in(chain, reach));
      base.resize(bytes.size());
    }
    return {shape, bytes, base.view()};
  }

  // Makes `encoded` the best if it is, and has decoded properly. `owed` adds to its size.
  bool offer(std::optional<codec::Encoded> encoded, Reach reach, ByteView extra, double owed) {
    if (!encoded) return false;
    const bool has_best = !best.encoded.payload.empty();
    if (has_best && burden_of(*encoded) + owed >= burden_of(best.encoded)) return false;
    const ChainView base = base_in(chain, reach);
    Chain longer(base.begin(), base.end());
    longer.push_back({.dtype = shape.dtype,
                      .size = static_cast<uint32_t>(bytes.size()),
                      .coding = encoded->coding,
                      .cost = encoded->cost});
    if (!is_affordable(longer)) return false;

    Buffer decoded(bytes.size());
    copy_bytes(update(reach).base, decoded.data());
    codec::decode(encoded->coding, shape.dtype, encoded->payload, decoded.span(), extra);
    require_same(decoded.view(), bytes, encoded->coding);
    best = {.encoded = std::move(*encoded), .base = base.back().id, .span = 1};
    for (const BlockRecord& skipped : ChainView(chain).subspan(base.size())) {
      best.span += skipped.span;
    }
    return true;
  }
};

// Changes only until its first block is coded, before it is shared.
struct Predictor::Fit {
  codec::RightFactor factor;
  Reach reach;
  BlockId id = 0;
  double share = 0;  // of its raw size that the first block came to
};

struct Predictor::Tensor {
  size_t stream = 0;
  Mutex mutex;
  std::shared_ptr<Fit> fit GUARDED_BY(mutex);
  size_t misses GUARDED_BY(mutex) = 0;
  size_t blocks_without_delta GUARDED_BY(mutex) = 0;  // in a row, tried or not

  // Where no delta has paid, as for Adam's first moments, only some blocks are tried.
  bool is_skipped() {
    const Lock lock(mutex);
    if (blocks_without_delta < kTriesBeforeSkipping || blocks_without_delta % kTryEvery == 0) {
      return false;
    }
    ++blocks_without_delta;
    return true;
  }
  void note(bool has_delta) {
    const Lock lock(mutex);
    blocks_without_delta = has_delta ? 0 : blocks_without_delta + 1;
  }
};

// Neighbouring blocks of a tensor and their bases, joined.
struct Predictor::Window {
  codec::BlockShape shape;
  size_t end = 0;
  Bytes values;
  Bytes base;

  codec::Update update() const { return {shape, values, base}; }
};

std::optional<CodedBlock> Predictor::code(size_t block, const codec::BlockShape& shape,
                                          ByteView bytes) {
  if (!codec::is_predictable(shape)) return std::nullopt;
  try {
    Job job{core_.decoder, block, shape, bytes, chain_before(block)};
    if (job.chain.empty()) return std::nullopt;
    const std::shared_ptr<Tensor> tensor = tensor_of(block);
    if (follows_fit(job, *tensor)) return std::move(job.best);
    if (tensor->is_skipped()) return code_alone(shape, bytes);
    bool scaled = job.chain.back().coding == codec::Coding::scaled;
    bool low_rank = job.chain.back().coding == codec::Coding::low_rank;
    job.best = code_after(core_.decoder, shape, bytes, job.chain, [&](ByteView base) {
      const codec::Update update{shape, bytes, base};
      scaled = scaled || codec::looks_scaled(update);
      low_rank = low_rank || codec::sampled_rank(update, codec::kQuickRankRows);
    });
    if (job.best.encoded.payload.size() > bytes.size() / kTinyDeltaDivisor) {
      if (scaled) try_scaled(job);
      if (job.best.encoded.coding != codec::Coding::scaled) try_low_rank(job, *tensor, low_rank);
    }
    tensor->note(job.best.base != 0);
    return std::move(job.best);
  } catch (const Error& error) {
    if (!error.is_unreadable()) throw;
    log_error(fmt::format("{}; not predicting from it", error.what()));
    return std::nullopt;
  }
}

Chain Predictor::chain_before(size_t block) const {
  if (predecessors_.empty()) return {};
  const auto db = core_.index.read();
  const std::optional<BlockRecord> last = block_table::find(*db, predecessors_[block]);
  if (!last || last->dtype != map_.describe(block).dtype || last->coding == codec::Coding::cast) {
    return {};
  }
  return block_table::chain(*db, *last);
}

// Each save of an adapter is merged into the same weights. That origin is what the last prediction
// started from, or else the chain's root.
ChainView Predictor::base_in(ChainView chain, Reach reach) {
  if (reach == Reach::predecessor) return chain;
  size_t length = chain.size() - 1;
  while (length > 1 && !is_prediction(chain[length])) --length;
  return chain.first(std::max<size_t>(length, 1));
}

// Blocks are coded roughly in order, so only the latest tensors need their factors in memory.
std::shared_ptr<Predictor::Tensor> Predictor::tensor_of(size_t block) {
  const size_t stream = map_.describe(block).stream;
  const Lock lock(mutex_);
  for (const std::shared_ptr<Tensor>& tensor : recent_) {
    if (tensor->stream == stream) return tensor;
  }
  if (recent_.size() > core_.workers.size()) recent_.pop_front();
  recent_.push_back(std::make_shared<Tensor>());
  recent_.back()->stream = stream;
  return recent_.back();
}

// High ranks give no hint, and finding them takes a second decode. So each miss in a file makes
// the next look four times as rare.
bool Predictor::is_worth_a_look(bool has_hint) {
  const Lock lock(mutex_);
  const bool is_due = ++passed_ >= size_t{1} << std::min<size_t>(2 * misses_, 20);
  if (is_due) passed_ = 0;
  return is_due || (has_hint && misses_ < kMostMissesOnHints);
}

void Predictor::try_scaled(Job& job) {
  for (const Reach reach : job.reaches()) {
    if (job.offer(codec::encode_scaled(job.update(reach)), reach, {}, 0)) return;
  }
}

// A fit that beat the ordinary delta on a like block saves making that delta and decoding its base.
bool Predictor::follows_fit(Job& job, Tensor& tensor) {
  if (job.chain.back().coding != codec::Coding::low_rank) return false;
  Lock lock(tensor.mutex);
  const std::shared_ptr<Fit> fit = tensor.fit;
  lock.unlock();
  if (!fit) return false;
  job.fitted = fit->factor.encode(job.update(fit->reach));
  job.coded_fit = fit;
  const double limit = kLikeFirstBlock * fit->share * static_cast<double>(job.bytes.size());
  return job.fitted && static_cast<double>(job.fitted->payload.size()) <= limit &&
         try_fit(job, *fit);
}

void Predictor::try_low_rank(Job& job, Tensor& tensor, bool has_hint) {
  Lock lock(tensor.mutex);
  // Stacked matrices, such as a fused query, key and value, have a factor each.
  for (std::shared_ptr<Fit> tried; tensor.fit != tried;) {
    tried = tensor.fit;
    lock.unlock();
    const bool paid = try_fit(job, *tried);
    const auto size = static_cast<double>(job.best.encoded.payload.size());
    if (paid && size < 2 * tried->share * static_cast<double>(job.bytes.size())) return;
    lock.lock();
  }
  has_hint = has_hint || tensor.fit;
  if (!has_hint && job.best.encoded.coding == codec::Coding::sparse_delta) return;
  if (tensor.misses >= (has_hint ? kMostMissesInTensor : 1)) return;
  ++tensor.misses;
  if (!is_worth_a_look(has_hint)) return;

  bool paid = false;
  for (const Reach reach : job.reaches()) {
    const std::shared_ptr<Fit> found = fit(job, reach);
    paid = found && try_fit(job, *found);
    if (!paid) continue;
    tensor.fit = found;
    tensor.misses = 0;
    break;
  }
  const Lock counts(mutex_);
  misses_ = paid ? 0 : misses_ + 1;
}

std::shared_ptr<Predictor::Fit> Predictor::fit(Job& job, Reach reach) {
  const codec::Update own = job.update(reach);
  Window window{job.shape, job.block + 1, Bytes(own.values.begin(), own.values.end()),
                Bytes(own.base.begin(), own.base.end())};
  std::optional<size_t> rank = codec::sampled_rank(own, codec::kQuickRankRows);
  if (!rank) {
    extend(window, job, reach, codec::kThoroughRankRows);
    rank = codec::sampled_rank(window.update(), codec::kThoroughRankRows);
  }
  if (!rank) return nullptr;
  extend(window, job, reach, std::max(kFewestFittedRows, kFittedRowsPerRank * *rank));
  std::optional<codec::RightFactor> factor = codec::RightFactor::fit(window.update(), *rank);
  return factor ? std::make_shared<Fit>(Fit{std::move(*factor), reach}) : nullptr;
}

void Predictor::extend(Window& window, const Job& job, Reach reach, size_t rows) const {
  const size_t stream = map_.describe(job.block).stream;
  const size_t end = std::min(map_.first_block(stream + 1), job.block + kMostFittedBlocks);
  for (; window.end < end && window.update().whole_rows() < rows; ++window.end) {
    const Chain chain = chain_before(window.end);
    if (chain.empty()) return;
    const Buffer values = map_.gather(file_, window.end);
    Buffer base = core_.decoder.decode(base_in(chain, reach));
    base.resize(values.size());
    window.values.insert(window.values.end(), values.data(), values.data() + values.size());
    window.base.insert(window.base.end(), base.data(), base.data() + base.size());
  }
}

bool Predictor::try_fit(Job& job, Fit& fit) {
  const ByteView factor = fit.factor.block();
  const auto size = static_cast<double>(job.bytes.size());
  double owed = 0;
  if (fit.id == 0) {
    // The blocks that follow will share the price of the factor.
    const Extent& extent = map_.extents()[map_.describe(job.block).stream];
    const uint64_t rest = extent.offset + extent.size - map_.ranges(job.block).front().begin;
    owed = static_cast<double>(factor.size()) * size / static_cast<double>(rest);
  }
  if (std::exchange(job.coded_fit, nullptr).get() != &fit) {
    job.fitted = fit.factor.encode(job.update(fit.reach));
  }
  if (!job.offer(std::move(job.fitted), fit.reach, factor, owed)) return false;
  if (fit.id == 0) {
    fit.id = writer_.put_extra(codec::kRightFactorType, factor);
    fit.share = static_cast<double>(job.best.encoded.payload.size()) / size;
  }
  job.best.extra = fit.id;
  return true;
}

}  // namespace ckptfs

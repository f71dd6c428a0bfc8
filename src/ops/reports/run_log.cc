#include "ops/reports/run_log.h"

#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/thread_pool.h"
#include "ops/reports/value_change.h"
#include "ops/tensors/name_filter.h"
#include "ops/vocabulary.h"
#include "vfs/paths.h"

namespace ckptfs::ops {
namespace {

// The tensors that hold NaN or Inf, in the order in which they were saved. It reads every float,
// but for those in blocks shared with `clean`, a tag in which it found nothing; that may be null.
// Inf in bookkeeping is let pass, since a best score starts there.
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
    total_bytes += one.tensor->value_bytes();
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
           (one.inf == 0 || checkpoint::role_of_tensor(one.file, one.name) == Role::other);
  });
  return found;
}

// Blocks to sample for one figure: the more tags, the fewer, so that a long run stays quick.
struct SampleBudget {
  uint64_t for_all_tags;
  uint64_t least;
  uint64_t most;
};
constexpr SampleBudget kTagSample{512, 4, 32};
constexpr SampleBudget kLayerSample{128, 2, 8};

// The blocks that have been charged to a tag. Their numbers are dense, so it takes a bit for each.
class ChargedBlocks {
 public:
  explicit ChargedBlocks(Store& store) : store_(store) {}

  // Returns the stored size of those of its blocks that are new.
  uint64_t charge(const Manifest& manifest) {
    const IndexView index = store_.read();
    uint64_t stored = 0;
    std::vector<BlockId> needed;
    const auto take = [&](const BlockRecord& block) {
      words_[block.id / kWordBits] |= uint64_t{1} << block.id % kWordBits;
      stored += block.stored;
      needed.insert(needed.end(), {block.base, block.extra});
    };
    for (const BlockId id : manifest.all_blocks()) {
      if (is_new(id)) take(index.block(id));
    }
    // Blocks that no file names are kept only for these: low-rank factors, and deleted bases.
    while (!needed.empty()) {
      const BlockId id = needed.back();
      needed.pop_back();
      if (!is_new(id)) continue;
      const BlockRecord block = index.block(id);
      if (block.uses == 0) take(block);
    }
    return stored;
  }

 private:
  static constexpr uint64_t kWordBits = 64;

  bool is_new(BlockId id) { return id != 0 && (words_[id / kWordBits] >> id % kWordBits & 1) == 0; }

  Store& store_;
  std::unordered_map<uint64_t, uint64_t> words_;
};

// Damage, or a writer or rotation that got to the tag meanwhile.
bool is_fault_of_tag(const Error& error) {
  return error.is_unreadable() || error.code() == ENOENT || error.code() == ERANGE;
}

class RunLogger {
 public:
  RunLogger(Tree& tree, const RunLogOptions& options, const Progress& progress, RunLog& log)
      : tree_(tree),
        options_(options),
        log_(log),
        charged_(tree.store()),
        unmatched_(options.filter.include),
        heartbeat_([this, &progress](uint64_t, uint64_t) {
          if (progress) progress(done_bytes_, total_bytes_);
        }) {}

  void run() {
    for (const Descent& tag : log_.tags) total_bytes_ += bytes_below(tag.checkpoint.inode);
    for (const size_t i : parents_first(log_.tags)) {
      heartbeat_(0, 0);
      try {
        measure(log_.tags[i], log_.figures[i]);
      } catch (const Error& error) {
        if (!is_fault_of_tag(error)) throw;
        log_.figures[i].problem = error.what();
      }
      done_bytes_ += log_.figures[i].logical_bytes;
    }
    if (!unmatched_.empty()) fail_unmatched_glob(unmatched_.front());
    if (options_.check_finite) find_blow_up();
  }

 private:
  uint64_t bytes_below(const Inode& top) {
    uint64_t bytes = S_ISREG(top.mode) ? top.size : 0;
    try {
      if (!S_ISDIR(top.mode)) return bytes;
      walk_below(tree_, top.ino, [&](Ino /*directory*/, const std::string&, const Inode& inode) {
        if (S_ISREG(inode.mode)) bytes += inode.size;
      });
    } catch (const Error& error) {
      if (!is_fault_of_tag(error)) throw;
    }
    return bytes;
  }

  ChangeSampling sampling(const SampleBudget& budget) {
    const uint64_t blocks =
        std::clamp<uint64_t>(budget.for_all_tags / log_.tags.size(), budget.least, budget.most);
    return {options_.filter, options_.exact ? 0 : blocks, tree_.store().workers(), heartbeat_};
  }

  void measure(const Descent& descent, TagFigures& figures) {
    const Tag previous = std::exchange(last_, checkpoint::open_tag(tree_, descent.checkpoint.path));
    const Tag& tag = last_;
    std::erase_if(unmatched_, [&](const auto& glob) { return selects_any(glob, tensors_of(tag)); });
    for (const TagFile& file : tag.files) figures.logical_bytes += file.view->size();
    std::optional<Tag> base;
    if (descent.base) {
      base = previous.path == *descent.base ? previous : checkpoint::open_tag(tree_, *descent.base);
      for (const TagFile& file : base->files) {  // It may lie outside the folder.
        if (const auto manifest = file.view->manifest()) charged_.charge(*manifest);
      }
    }
    for (const TagFile& file : tag.files) {
      const auto manifest = file.view->manifest();
      figures.added_bytes += manifest ? charged_.charge(*manifest) : 0;
      uint64_t& elsewhere = file.view->is_remote() ? figures.remote_bytes : figures.pending_bytes;
      elsewhere += manifest ? 0 : file.view->size();
    }
    if (!base) return;
    const ChangeEstimate change = estimate_change(tree_, *base, tag, sampling(kTagSample));
    if (change.values > 0) figures.change = change;
    if (options_.by_layer)
      figures.layers = estimate_layer_changes(*base, tag, sampling(kLayerSample));
  }

  void find_blow_up() {
    std::optional<Tag> clean;
    done_bytes_ = 0;
    for (const size_t i : parents_first(log_.tags)) {
      const std::string& path = log_.tags[i].checkpoint.path;
      if (!tree_.resolve(path)) continue;
      try {
        Tag tag = checkpoint::open_tag(tree_, path);
        auto found = find_non_finite(tag, clean ? &*clean : nullptr, options_.filter,
                                     tree_.store().workers(), heartbeat_);
        if (!found.empty()) {
          log_.blow_up = {i, std::move(found)};
          return;
        }
        clean = std::move(tag);
      } catch (const Error& error) {
        if (!is_fault_of_tag(error)) throw;
        fail(error.code(), "cannot search {} for NaN: {}", path, error.what());
      }
      done_bytes_ += log_.figures[i].logical_bytes;
    }
  }

  Tree& tree_;
  const RunLogOptions& options_;
  RunLog& log_;
  ChargedBlocks charged_;
  std::vector<std::string> unmatched_;  // include patterns
  Tag last_;                            // mostly the next one's base
  uint64_t done_bytes_ = 0;
  uint64_t total_bytes_ = 0;
  const Progress heartbeat_;
};

}  // namespace

RunLog log_run(Tree& tree, const std::string& path, const RunLogOptions& options,
               const Progress& progress) {
  RunLog log{.tags = trace_lineage(tree, path)};
  log.figures.resize(log.tags.size());
  RunLogger(tree, options, progress, log).run();
  return log;
}

}  // namespace ckptfs::ops

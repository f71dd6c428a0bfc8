#include "ops/derive/sparsify.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/error.h"
#include "base/mutex.h"
#include "formats/floats.h"
#include "ops/derive/lineup.h"
#include "ops/tensors/tag_editor.h"

namespace ckptfs::ops {
namespace {

// The largest keys are all that exceed `key`, and `ties` of those that equal it.
struct KeyCutoff {
  uint64_t key = 0;
  uint64_t ties = 0;
};

// Hands over the same keys, each below 2^63, every time it is called. It may call `take` from
// several threads at once.
using KeyPass = std::function<void(const std::function<void(std::span<const uint64_t>)>& take)>;

// Finds the `count` largest keys that are not 0, or all of them if there are fewer. It is exact,
// and takes 16 MiB and at most three passes, each of which settles 21 bits of the cutoff.
KeyCutoff find_key_cutoff(uint64_t count, const KeyPass& pass) {
  constexpr int kDigitBits = 21;
  constexpr uint64_t kDigitValues = uint64_t{1} << kDigitBits;
  if (count == 0) return {.key = UINT64_MAX};
  uint64_t prefix = 0;
  std::vector<uint64_t> histogram;
  for (int shift = 2 * kDigitBits;; shift -= kDigitBits) {
    histogram.assign(kDigitValues, 0);
    uint64_t bits_in_use = 0;
    Mutex mutex;  // for both of the above
    pass([&](std::span<const uint64_t> keys) {
      const Lock lock(mutex);
      uint64_t bits = 0;
      for (const uint64_t key : keys) {
        if (key == 0 || key >> shift >> kDigitBits != prefix) continue;
        ++histogram[(key >> shift) % kDigitValues];
        bits |= key;
      }
      bits_in_use |= bits;
    });
    uint64_t digit = kDigitValues - 1;
    for (; digit > 0 && histogram[digit] < count; --digit) count -= histogram[digit];
    if (histogram[digit] < count) return {};
    prefix = prefix << kDigitBits | digit;
    // Differences of narrow floats leave the low bits empty, which saves a pass or two.
    const bool is_settled = bits_in_use % (uint64_t{1} << shift) == 0;
    if (is_settled) return {.key = prefix << shift, .ties = count};
  }
}

// One chunk of the base and the target, and how far each value would move.
class ChunkMoves {
 public:
  // It is empty if the two share their blocks.
  ChunkMoves(const TagTensor& base, const TagTensor& target, const TensorChunk& chunk)
      : width_(size_of(base.tensor->dtype)) {
    if (share_blocks(base, target, chunk.first, chunk.count)) return;
    const DType type = base.tensor->dtype;
    stored_ = base.read_chunk(chunk.first);
    goal_ = target.read_chunk(chunk.first);
    from_ = chunk_as_doubles(type, stored_);
    exact_ = chunk_as_doubles(target.tensor->dtype, goal_);
    if (target.tensor->dtype != type) {
      goal_ = Buffer(stored_.size());
      formats::from_doubles(type, exact_.span(), goal_.span());
      rounded_ = chunk_as_doubles(type, goal_);
    }
    keys_ = ChunkValues<uint64_t>(chunk.count);
    const std::span<const double> from = from_.span();
    const std::span<const double> to = reachable();
    const std::span<uint64_t> out = keys_.span();
    for (size_t i = 0; i < out.size(); ++i) out[i] = key_of_move(from[i], to[i]);
  }

  // They order as the sizes of the moves do, and are 0 where there is nothing to move.
  std::span<const uint64_t> keys() { return keys_.span(); }

  // Makes the moves and measures what is left. The norms in the result are still squared.
  SparsifyReport move(KeyCutoff cutoff) {
    const std::span<const uint64_t> sizes = keys();
    const std::span<const double> from = from_.span();
    const std::span<const double> exact = exact_.span();
    const std::span<const double> to = reachable();
    SparsifyReport sums;
    for (size_t i = 0; i < sizes.size(); ++i) {
      const bool wins_tie = cutoff.ties > 0 && sizes[i] == cutoff.key;
      const bool moves = sizes[i] > cutoff.key || wins_tie;
      if (wins_tie) --cutoff.ties;
      if (moves) copy_bytes(goal_.view().subspan(i * width_, width_), stored_.data() + i * width_);
      sums.moved += moves ? 1 : 0;
      sums.differing += sizes[i] != 0 ? 1 : 0;
      const double update = exact[i] - from[i];
      const double error = exact[i] - (moves ? to[i] : from[i]);
      if (!std::isfinite(update) || !std::isfinite(error)) {
        sums.non_finite += sizes[i] != 0 ? 1 : 0;
        continue;
      }
      sums.update_l2 += update * update;
      sums.error_l2 += error * error;
      sums.error_max_abs = std::max(sums.error_max_abs, std::abs(error));
    }
    return sums;
  }

  ByteView stored() const { return stored_.view(); }

 private:
  static uint64_t key_of_move(double from, double to) {
    if (std::bit_cast<uint64_t>(from) == std::bit_cast<uint64_t>(to)) return 0;
    // A change of the sign of zero is the smallest move, with no low bits that would cost a pass.
    constexpr uint64_t kSmallestKey = uint64_t{1} << 42;
    const auto key = std::bit_cast<uint64_t>(std::abs(to - from));
    return key != 0 ? key : kSmallestKey;
  }

  // The target in the base's type.
  std::span<const double> reachable() {
    return rounded_.span().empty() ? exact_.span() : rounded_.span();
  }

  size_t width_;
  Buffer stored_;
  Buffer goal_;
  ChunkValues<double> from_;
  ChunkValues<double> exact_;
  ChunkValues<double> rounded_;
  ChunkValues<uint64_t> keys_;
};

void add_sparsify_sums(SparsifyReport& total, const SparsifyReport& part) {
  total.differing += part.differing;
  total.moved += part.moved;
  total.non_finite += part.non_finite;
  total.update_l2 += part.update_l2;
  total.error_l2 += part.error_l2;
  total.error_max_abs = std::max(total.error_max_abs, part.error_max_abs);
}

struct SparsifyInputs {
  std::vector<TagTensor> bases;
  std::vector<TagTensor> targets;

  ChunkMoves moves_in(const TensorChunk& chunk) const {
    return {bases[chunk.tensor], targets[chunk.tensor], chunk};
  }
};

bool is_optimizer_state(const TagTensor& tensor) {
  return checkpoint::role_of_tensor(tensor.file->path, tensor.name()) == Role::optimizer;
}

// Its scale is not that of the weights, so it would crowd them out or be left half moved.
std::vector<const LineupRow*> rows_to_sparsify(const Lineup& lineup, const NameFilter& filter) {
  std::vector<TagTensor> weights;
  for (const LineupRow& row : lineup.rows()) {
    if (!is_optimizer_state(row.own())) weights.push_back(row.own());
  }
  NameFilter asking;
  for (const std::string& glob : filter.include) {
    if (glob == "*" || !selects_any(glob, weights)) asking.include.push_back(glob);
  }
  std::vector<const LineupRow*> rows;
  for (const LineupRow& row : lineup.rows()) {
    const bool is_asked_for =
        weights.empty() || (!asking.include.empty() && asking.admits(row.own()));
    if (is_asked_for || !is_optimizer_state(row.own())) rows.push_back(&row);
  }
  return rows;
}

// Ties are handed out and sums are added in order, so that threads do not affect the result.
void write_largest_moves(const SparsifyInputs& inputs, KeyCutoff cutoff, ChunkRunner& runner,
                         TagEditor& editor, SparsifyReport& report) {
  runner.for_each_batch("Writing", inputs.bases, [&](std::span<const TensorChunk> all) {
    // A chunk's moves take some MiB, so only one for each thread is held.
    for (size_t step = 0; !all.empty(); all = all.subspan(step)) {
      step = std::min<size_t>(std::max(runner.pool().size(), 1U), all.size());
      std::vector<std::unique_ptr<ChunkMoves>> moves(step);
      std::vector<uint64_t> ties(step);
      runner.pool().for_each(step, [&](size_t i) {
        moves[i] = std::make_unique<ChunkMoves>(inputs.moves_in(all[i]));
        ties[i] = std::ranges::count(moves[i]->keys(), cutoff.key);
      });
      for (uint64_t& share : ties) {
        share = std::min(share, cutoff.ties);
        cutoff.ties -= share;
      }
      std::vector<SparsifyReport> sums(step);
      runner.pool().for_each(step, [&](size_t i) {
        sums[i] = moves[i]->move({cutoff.key, ties[i]});
        if (sums[i].moved == 0) return;
        editor.write(inputs.bases[all[i].tensor], all[i].first, moves[i]->stored());
      });
      for (const SparsifyReport& part : sums) add_sparsify_sums(report, part);
    }
  });
  report.update_l2 = std::sqrt(report.update_l2);
  report.error_l2 = std::sqrt(report.error_l2);
}

}  // namespace

SparsifyReport sparsify_tag(Tree& tree, const SparsifyOptions& options) {
  require_unused_path(tree, options.into);
  ChunkRunner runner(tree, options.progress);
  Lineup lineup(tree, {options.base, options.target}, options.filter, runner);
  SparsifyReport report;
  SparsifyInputs inputs;
  const std::vector<const LineupRow*> rows = rows_to_sparsify(lineup, options.filter);
  for (const LineupRow* row : rows) {
    if (lineup.keep_unless_float(*row)) continue;
    inputs.bases.push_back(row->own());
    inputs.targets.push_back(lineup.counterpart(*row, 1));
    report.values += row->own().tensor->elements();
  }
  TagEditor editor(tree, lineup.tag(0), options.into);

  const auto count =
      static_cast<uint64_t>(std::round(options.density * static_cast<double>(report.values)));
  int passes = 0;
  const KeyPass pass = [&](const auto& take) {
    runner.for_each_chunk(fmt::format("Ranking, pass {}", ++passes), inputs.bases,
                          [&](const TensorChunk& chunk) { take(inputs.moves_in(chunk).keys()); });
  };
  const KeyCutoff cutoff = count >= report.values ? KeyCutoff{} : find_key_cutoff(count, pass);
  write_largest_moves(inputs, cutoff, runner, editor, report);

  editor.publish({.made_by = "sparsify",
                  .inputs = {options.base, options.target},
                  .lossy = true,
                  .note = fmt::format("density {}, relative error {:.3g}", options.density,
                                      report.relative_error())},
                 runner.progress_of("Packing"));
  report.remarks = lineup.remarks();
  if (rows.size() < lineup.rows().size()) {
    report.remarks.push_back(fmt::format(
        "the optimizer's state stays as in {}; --include '*' moves it too", options.base));
  }
  return report;
}

}  // namespace ckptfs::ops

#include "ops/derive/merge.h"

#include <algorithm>

#include "formats/doubles.h"
#include "ops/derive/merge_plan.h"
#include "ops/tensors/tag_editor.h"

namespace ckptfs::ops {
namespace {

// Where all terms agree the answer is that value, which arithmetic in double need not give for f64.
Buffer weighted_mean_of(const MergeRecipe& recipe, const TensorChunk& chunk) {
  ChunkValues<double> sum_values(chunk.count);
  ChunkValues<double> first_values(chunk.count);
  ChunkValues<double> term_values(chunk.count);
  ChunkValues<uint64_t> differing_bits(chunk.count);
  const std::span<double> sum = sum_values.span();
  const std::span<double> first = first_values.span();
  const std::span<double> values = term_values.span();
  const std::span<uint64_t> differing = differing_bits.span();

  recipe.terms[0].tensor.read(chunk.first, first);
  double total = recipe.terms[0].weight;
  for (size_t i = 0; i < sum.size(); ++i) sum[i] = total * first[i];
  std::ranges::fill(differing, 0);
  for (const MergeRecipe::Term& term : std::span(recipe.terms).subspan(1)) {
    term.tensor.read(chunk.first, values);
    const double weight = term.weight;
    total += weight;
    for (size_t i = 0; i < sum.size(); ++i) {
      sum[i] += weight * values[i];
      differing[i] |= std::bit_cast<uint64_t>(values[i]) ^ std::bit_cast<uint64_t>(first[i]);
    }
  }
  for (size_t i = 0; i < sum.size(); ++i) sum[i] = differing[i] != 0 ? sum[i] / total : first[i];
  const DType type = recipe.target.tensor->dtype;
  Buffer result(chunk.count * size_of(type));
  formats::from_doubles(type, sum, result.span());
  return result;
}

void merge_chunk(const MergeRecipe& recipe, const TensorChunk& chunk, TagEditor& editor) {
  if (std::ranges::all_of(recipe.terms, [&](const MergeRecipe::Term& term) {
        return share_blocks(recipe.target, term.tensor, chunk.first, chunk.count);
      })) {
    return;
  }
  const TagTensor& source = recipe.terms[0].tensor;
  const bool is_copy =
      recipe.terms.size() == 1 && source.tensor->dtype == recipe.target.tensor->dtype;
  const Buffer result = is_copy ? stored_chunk(source, chunk) : weighted_mean_of(recipe, chunk);
  editor.write(recipe.target, chunk.first, result.view());
}

}  // namespace

MergeReport merge_tags(Tree& tree, const MergeOptions& options) {
  require_unused_path(tree, options.into);
  std::vector<std::string> paths = options.inputs;
  if (options.base) paths.push_back(*options.base);
  ChunkRunner runner(tree, options.progress);
  Lineup lineup(tree, paths, options.filter, runner);
  MergePlan plan =
      options.base ? plan_three_way(lineup, options.rules) : plan_mean(lineup, options.weights);
  if (!plan.report.conflicts.empty()) return std::move(plan.report);

  std::vector<TagTensor> targets;
  targets.reserve(plan.recipes.size());
  for (const MergeRecipe& recipe : plan.recipes) targets.push_back(recipe.target);
  TagEditor editor(tree, lineup.tag(0), options.into);
  runner.for_each_chunk("Merging", targets, [&](const TensorChunk& chunk) {
    merge_chunk(plan.recipes[chunk.tensor], chunk, editor);
  });
  editor.publish({.made_by = "merge", .inputs = paths, .note = options.note},
                 runner.progress_of("Packing"));
  plan.report.remarks = lineup.remarks();
  return std::move(plan.report);
}

std::vector<double> moving_average_weights(size_t count, double decay) {
  std::vector<double> weights(count);
  double left = 1;
  for (size_t i = count; i-- > 0; left *= decay) weights[i] = i == 0 ? left : left * (1 - decay);
  return weights;
}

}  // namespace ckptfs::ops

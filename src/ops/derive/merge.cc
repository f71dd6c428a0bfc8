#include "ops/derive/merge.h"

#include <algorithm>

#include "base/error.h"
#include "formats/findings.h"
#include "formats/floats.h"
#include "ops/derive/lineup.h"
#include "ops/tensors/tag_editor.h"

namespace ckptfs::ops {
namespace {

// `target` becomes the sum of the weighted terms, divided by the sum of their weights.
struct MergeRecipe {
  struct Term {
    TagTensor tensor;
    double weight = 1;
  };
  TagTensor target;
  std::vector<Term> terms;
};

// It borrows from its lineup.
struct MergePlan {
  std::vector<MergeRecipe> recipes;
  MergeReport report;
};

constexpr size_t kOursInput = 0;
constexpr size_t kTheirsInput = 1;
constexpr size_t kAncestorInput = 2;

void add_recipe(MergePlan& plan, const LineupRow& row, std::vector<MergeRecipe::Term> terms) {
  if (terms.size() == 1 && terms[0].tensor.tensor == row.own().tensor) {
    ++plan.report.kept;
    return;
  }
  ++(terms.size() == 1 ? plan.report.taken : plan.report.combined);
  plan.recipes.push_back({row.own(), std::move(terms)});
}

std::optional<MergeStrategy> strategy_for_name(std::span<const MergeRule> rules,
                                               const LineupRow& row, const std::string& name,
                                               bool with_default) {
  for (const MergeRule& rule : rules) {
    if (!with_default && rule.glob == "*") continue;
    if (selects_tensor(rule.glob, row.own().file->path, name)) return rule.strategy;
  }
  return std::nullopt;
}

// A rule for any name of a storage is a rule for all of it, and goes before the default.
std::optional<MergeStrategy> strategy_for_row(std::span<const MergeRule> rules,
                                              const LineupRow& row) {
  const std::string* deciding = &row.own().name();
  std::optional<MergeStrategy> chosen = strategy_for_name(rules, row, *deciding, false);
  for (const std::string& name : row.followers) {
    const std::optional<MergeStrategy> other = strategy_for_name(rules, row, name, false);
    if (!other) continue;
    if (chosen && chosen != other) {
      fail(EINVAL, "{} and {} share their storage, so they need the same strategy",
           formats::quoted_name(*deciding), formats::quoted_name(name));
    }
    chosen = other;
    deciding = &name;
  }
  return chosen ? chosen : strategy_for_name(rules, row, *deciding, true);
}

std::vector<MergeRecipe::Term> terms_of_strategy(const Lineup& lineup, const LineupRow& row,
                                                 MergeStrategy strategy) {
  const auto term = [&](size_t input, double weight = 1) {
    return MergeRecipe::Term{lineup.counterpart(row, input), weight};
  };
  switch (strategy) {
    case MergeStrategy::ours:
      break;
    case MergeStrategy::theirs:
      return {term(kTheirsInput)};
    case MergeStrategy::base:
      return {term(kAncestorInput)};
    case MergeStrategy::average:
      return {term(kOursInput), term(kTheirsInput)};
    case MergeStrategy::add:
      return {term(kTheirsInput), term(kAncestorInput, -1), term(kOursInput)};
  }
  return {term(kOursInput)};
}

void require_rules_match(const Lineup& lineup, std::span<const MergeRule> rules) {
  const std::vector<TagTensor> tensors = tensors_of(lineup.tag(kOursInput));
  for (const MergeRule& rule : rules) {
    if (selects_any(rule.glob, tensors)) continue;
    fail(ENOENT, "the strategy's pattern '{}' matches no tensor of {}", rule.glob,
         lineup.tag(kOursInput).path);
  }
}

// The result has the first input's files, which have no room for what the other side added.
void require_nothing_added(const Lineup& lineup) {
  const std::vector<TagTensor>& extras = lineup.extras(kTheirsInput);
  const auto ancestors = pair_tensors(extras, lineup.extras(kAncestorInput));
  for (size_t i = 0; i < extras.size(); ++i) {
    if (ancestors[i]) continue;
    fail(EINVAL, "{} added {}, which {} has no place for; put it first, or use --exclude",
         lineup.tag(kTheirsInput).path, formats::quoted_name(extras[i].name()),
         lineup.tag(kOursInput).path);
  }
}

MergePlan plan_mean(Lineup& lineup, std::span<const double> weights) {
  MergePlan plan;
  for (const LineupRow& row : lineup.rows()) {
    if (lineup.keep_unless_float(row)) {
      ++plan.report.kept;
      continue;
    }
    std::vector<MergeRecipe::Term> terms;
    for (size_t input = 0; input < weights.size(); ++input) {
      const TagTensor& tensor = lineup.counterpart(row, input);
      // Zero times infinity would be NaN.
      if (weights[input] != 0) terms.push_back({tensor, weights[input]});
    }
    add_recipe(plan, row, std::move(terms));
  }
  return plan;
}

// The lineup is ours, theirs and the base. It reads each tensor as far as its first difference.
MergePlan plan_three_way(Lineup& lineup, std::span<const MergeRule> rules) {
  require_rules_match(lineup, rules);
  require_nothing_added(lineup);
  MergePlan plan;
  for (const LineupRow& row : lineup.rows()) {
    const auto agree = [&](size_t one, size_t other) {
      const std::optional<TagTensor>& a = row.in[one];
      const std::optional<TagTensor>& b = row.in[other];
      return a && b ? lineup.same_values(*a, *b) : !a && !b;
    };
    if (agree(kTheirsInput, kAncestorInput) || agree(kOursInput, kTheirsInput) ||
        lineup.keep_unless_float(row)) {
      ++plan.report.kept;
      continue;
    }
    const std::optional<MergeStrategy> strategy =
        agree(kOursInput, kAncestorInput) ? MergeStrategy::theirs : strategy_for_row(rules, row);
    if (strategy) {
      add_recipe(plan, row, terms_of_strategy(lineup, row, *strategy));
    } else {
      plan.report.conflicts.push_back({row.own().file->path, row.own().name()});
    }
  }
  return plan;
}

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
  const Buffer result = is_copy ? source.read_chunk(chunk.first) : weighted_mean_of(recipe, chunk);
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

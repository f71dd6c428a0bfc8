#include "ops/transfer/comparison.h"

#include <algorithm>

#include "base/error.h"
#include "ops/transfer/zch_verdict.h"

namespace ckptfs::ops {
namespace {

using MatchStatus = TensorMatch::Status;

MatchStatus status_of_pair(const joined::Tensor* source, const joined::Tensor& target, bool moves) {
  if (source == nullptr) return MatchStatus::missing;
  const size_t skipped = moves ? 1 : 0;
  if (source->shape.size() != target.shape.size() ||
      !std::ranges::equal(std::span(source->shape).subspan(skipped),
                          std::span(target.shape).subspan(skipped))) {
    return MatchStatus::shape;
  }
  const bool is_same = source->dtype == target.dtype && source->foreign_type == target.foreign_type;
  if (!is_same && !(is_float(source->dtype) && is_float(target.dtype))) return MatchStatus::type;
  if (moves) return MatchStatus::move;
  return is_same ? MatchStatus::copy : MatchStatus::cast;
}

template <typename T>
void require_tables_for(const TableSetting<T>& setting, const std::vector<ZchTable>& tables) {
  for (const auto& entry : setting) {
    const std::string& glob = entry.first;
    if (std::ranges::none_of(tables, [&](const ZchTable& table) { return table.matches(glob); })) {
      fail(ENOENT, "no zero-collision hash table of the target matches '{}'", glob);
    }
  }
}

void require_known_names(const ComparisonOptions& options, const Side& target,
                         const std::vector<ZchTable>& tables) {
  std::vector<std::string> names;
  names.reserve(target.tensors.size());
  for (const joined::Tensor& tensor : target.tensors) names.push_back(tensor.name);
  options.filter.require_matches(names);
  for (const SideSettings* settings : {&options.source_settings, &options.target_settings}) {
    require_tables_for(settings->buckets, tables);
    require_tables_for(settings->input_hash_size, tables);
    require_tables_for(settings->max_probe, tables);
    require_tables_for(settings->reserved_percent, tables);
  }
}

}  // namespace

Comparison::Comparison(Tree& tree, const ComparisonOptions& options)
    : source(open_side(tree, options.source)), target(open_side(tree, options.target)) {
  const std::vector<ZchTable> found = find_zch_tables(target, options.owners);
  require_known_names(options, target, found);
  for (const joined::Tensor& tensor : target.tensors) {
    const joined::Tensor* partner = source.find(tensor.name);
    // The bucket count describes the target's model, and is not something learnt.
    const bool is_kept = !options.filter.admits(tensor.name) || tensor.name.ends_with(kZchBucket);
    tensors.push_back(
        {is_kept ? MatchStatus::keep : status_of_pair(partner, tensor, false), partner, &tensor});
  }
  for (const ZchTable& table : found) {
    const auto is_chosen = [&](const joined::Tensor* member) {
      return options.filter.admits(member->name);
    };
    if (std::ranges::none_of(table.members, is_chosen)) continue;
    const TableMatch& match = tables.emplace_back(judge_table(source, target, table, options));
    if (table.is_sorted || match.verdict == Verdict::copy) continue;
    for (const joined::Tensor* member : table.members) {
      TensorMatch& pair = tensors[target.index.at(member->name)];
      if (pair.status == MatchStatus::keep || member->shape.empty()) continue;
      pair.status = status_of_pair(pair.source, *member, true);
    }
  }
  for (const joined::Tensor& tensor : source.tensors) {
    if (target.find(tensor.name) != nullptr || tensor.name.ends_with(kZchBucket)) continue;
    if (options.filter.admits(tensor.name)) tensors.push_back({MatchStatus::extra, &tensor});
  }
}

Verdict Comparison::verdict() const {
  if (std::ranges::any_of(tensors, &TensorMatch::is_obstacle)) return Verdict::incompatible;
  Verdict worst = Verdict::copy;
  for (const TableMatch& match : tables) worst = std::max(worst, match.verdict);
  return worst;
}

uint64_t Comparison::dropped() const {
  uint64_t sum = 0;
  for (const TableMatch& match : tables) sum += match.dropped;
  return sum;
}

}  // namespace ckptfs::ops

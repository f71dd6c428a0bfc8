#include "ops/transfer/comparison.h"

#include <algorithm>

#include "base/error.h"
#include "formats/findings.h"
#include "ops/transfer/zch_verdict.h"

namespace ckptfs::ops {
namespace {

using MatchStatus = TensorMatch::Status;

// fp8 values mean nothing without their scales.
bool is_castable(DType type) {
  return is_float(type) && size_of(type) > 1;
}

MatchStatus status_of_pair(const joined::Tensor* source, const joined::Tensor& target, bool moves) {
  if (source == nullptr) return MatchStatus::missing;
  const size_t skipped = moves ? 1 : 0;
  if (source->shape.size() != target.shape.size() ||
      !std::ranges::equal(std::span(source->shape).subspan(skipped),
                          std::span(target.shape).subspan(skipped))) {
    return MatchStatus::shape;
  }
  const bool is_same = source->dtype == target.dtype && source->foreign_type == target.foreign_type;
  if (!is_same && !(is_castable(source->dtype) && is_castable(target.dtype))) {
    return MatchStatus::type;
  }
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

void require_known_tables(const ComparisonOptions& options, const std::vector<ZchTable>& tables) {
  for (const SideSettings* settings : {&options.source_settings, &options.target_settings}) {
    require_tables_for(settings->buckets, tables);
    require_tables_for(settings->input_hash_size, tables);
    require_tables_for(settings->max_probe, tables);
    require_tables_for(settings->reserved_percent, tables);
  }
}

// A part that cannot be joined is in the way only if it is to be written.
void require_chosen_parts(const Side& source, const Side& target, JoinedChooser& chooser) {
  const auto refuse = [](joined::Part part, const std::string& problem) {
    fail(EINVAL, "{}. To go on without that part, add --exclude '{}'", problem,
         qualified_name(part, "*"));
  };
  // A pattern for such a part is not idle, although no tensor of it is known.
  for (const auto& [part, problem] : source.problems) chooser.choose(part, {});
  for (const auto& [part, problem] : target.problems) {
    if (chooser.choose(part, {}) == JoinedChooser::Choice::chosen) refuse(part, problem);
  }
  for (const joined::Tensor& tensor : target.tensors) {
    const auto problem = source.problems.find(target.entry_of(tensor).part);
    if (problem == source.problems.end() || !target.is_chosen(tensor)) continue;
    refuse(problem->first, problem->second);
  }
}

bool is_written(const TensorMatch& pair) {
  return pair.status <= MatchStatus::move;
}

// Tied weights are one storage in a torch file, while safetensors has only one of their names.
void settle_tied_weights(std::vector<TensorMatch>& pairs, const Side& target) {
  const auto place_of = [](const joined::Tensor& tensor) {
    const joined::Piece& piece = tensor.pieces[0];
    return std::tie(piece.file->ino, piece.stored->offset, piece.stored->dtype, piece.stored->shape,
                    piece.stored->strides);
  };
  std::map<decltype(place_of(target.tensors[0])), const TensorMatch*> written;
  for (const TensorMatch& pair : pairs) {
    if (is_written(pair) && pair.target->sole_piece() != nullptr) {
      written.emplace(place_of(*pair.target), &pair);
    }
  }
  for (TensorMatch& pair : pairs) {
    if (pair.target->sole_piece() == nullptr) continue;
    const auto twin = written.find(place_of(*pair.target));
    if (twin == written.end()) continue;
    if (target.entry_of(*pair.target).choice == JoinedChooser::Choice::excluded) {
      fail(EINVAL, "{} shares its storage with {}; exclude both or neither",
           formats::quoted_name(pair.name()), formats::quoted_name(twin->second->name()));
    }
    if (pair.status == MatchStatus::missing && twin->second->status != MatchStatus::move) {
      pair = {twin->second->status, twin->second->source, pair.target};
    }
  }
}

// Training would go on from these without an error, but not from the source's state.
void remark_on_training_state(Comparison& comparison) {
  const auto part_of = [&](const TensorMatch& pair) {
    return pair.target != nullptr ? comparison.target.entry_of(*pair.target).part
                                  : comparison.source.entry_of(*pair.source).part;
  };
  bool writes_model = false;
  bool writes_master = false;
  bool keeps_master = false;
  bool writes_by_number = false;
  bool models_differ = false;
  for (const TensorMatch& pair : comparison.tensors) {
    const joined::Part part = part_of(pair);
    const bool is_unpaired = pair.source == nullptr || pair.target == nullptr;
    writes_model |= part == joined::Part::model && is_written(pair);
    writes_master |= part == joined::Part::master && is_written(pair);
    keeps_master |= part == joined::Part::master && pair.status == MatchStatus::keep;
    writes_by_number |= is_written(pair) && is_numbered_state(*pair.target);
    models_differ |=
        part == joined::Part::model && is_unpaired && !pair.name().ends_with(kZchBucket);
  }
  if (writes_model && keeps_master && !writes_master) {
    comparison.remarks.emplace_back(
        "the master weights stay the target's, and an optimizer that loads them will overwrite the "
        "model with them; load only the model");
  }
  if (writes_by_number && models_differ) {
    comparison.remarks.emplace_back(
        "the optimizer's tensors pair up by number, which may be another parameter's as the models "
        "differ; --exclude 'optimizer.*' keeps the target's");
  }
}

}  // namespace

Comparison::Comparison(Tree& tree, const ComparisonOptions& options) {
  JoinedChooser chooser(options.filter);
  target = open_side(tree, options.target, chooser);
  chooser.require_matches();
  const auto is_wanted = [&](const joined::Tensor& tensor) { return target.is_chosen(tensor); };
  if (std::ranges::none_of(target.tensors, is_wanted) && !options.filter.exclude.empty()) {
    fail(ENOENT, "--exclude leaves no tensor of the target");
  }
  source = open_side(tree, options.source, chooser);
  require_chosen_parts(source, target, chooser);
  remarks = chooser.remarks("either checkpoint");
  const std::vector<ZchTable> found = find_zch_tables(target, options.owners);
  require_known_tables(options, found);
  for (const joined::Tensor& tensor : target.tensors) {
    const joined::Tensor* partner = source.find(tensor.name);
    // The bucket count describes the target's model, and is not something learnt.
    const bool is_kept = !target.is_chosen(tensor) || tensor.name.ends_with(kZchBucket);
    tensors.push_back(
        {is_kept ? MatchStatus::keep : status_of_pair(partner, tensor, false), partner, &tensor});
  }
  for (const ZchTable& table : found) {
    const auto is_chosen = [&](const joined::Tensor* member) { return target.is_chosen(*member); };
    if (std::ranges::none_of(table.members, is_chosen)) continue;
    const TableMatch& match = tables.emplace_back(judge_table(source, target, table, options));
    if (table.is_sorted || match.verdict == Verdict::copy) continue;
    for (const joined::Tensor* member : table.members) {
      TensorMatch& pair = tensors[target.entry_of(*member).position];
      if (pair.status == MatchStatus::keep || member->shape.empty()) continue;
      pair.status = status_of_pair(pair.source, *member, true);
    }
  }
  settle_tied_weights(tensors, target);
  for (const joined::Tensor& tensor : source.tensors) {
    if (target.find(tensor.name) != nullptr || tensor.name.ends_with(kZchBucket)) continue;
    if (source.is_chosen(tensor)) tensors.push_back({MatchStatus::extra, &tensor});
  }
  remark_on_training_state(*this);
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

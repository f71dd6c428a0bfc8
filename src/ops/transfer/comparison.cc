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

MatchStatus status_of_pair(const WholeTensor* source, const WholeTensor& target, bool moves) {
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
  for (const ModuleSettings* settings : {&options.source_settings, &options.target_settings}) {
    require_tables_for(settings->buckets, tables);
    require_tables_for(settings->input_hash_size, tables);
    require_tables_for(settings->max_probe, tables);
    require_tables_for(settings->reserved_percent, tables);
  }
}

// A part that cannot be joined is in the way only if it is to be written.
void require_chosen_parts(const IndexedTag& source, const IndexedTag& target,
                          JoinedChooser& chooser) {
  const auto refuse = [](Role role, const std::string& problem) {
    fail(EINVAL, "{}. To go on without that part, add --exclude '{}'", problem,
         qualified_name(role, "*"));
  };
  // A pattern for such a part is not idle, although no tensor of it is known.
  for (const auto& [role, problem] : source.problems) chooser.choose(role, {});
  for (const auto& [role, problem] : target.problems) {
    if (chooser.choose(role, {}) == JoinedChooser::Choice::chosen) refuse(role, problem);
  }
  for (const WholeTensor& tensor : target.tensors) {
    const auto problem = source.problems.find(target.entry_of(tensor).role);
    if (problem == source.problems.end() || !target.is_chosen(tensor)) continue;
    refuse(problem->first, problem->second);
  }
}

bool is_written(const TensorMatch& pair) {
  return pair.status <= MatchStatus::move;
}

// Tied weights are one storage in a torch file, while safetensors has only one of their names.
void settle_tied_weights(std::vector<TensorMatch>& pairs, const IndexedTag& target) {
  const auto place_of = [](const WholeTensor& tensor) {
    const checkpoint::Piece& piece = tensor.pieces[0];
    return std::tie(piece.file->inode.ino, piece.stored->offset, piece.stored->dtype,
                    piece.stored->shape, piece.stored->strides);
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

// An optimizer overwrites the weights with their masters, so those must come from the source too.
const WholeTensor* partner_in(const IndexedTag& source, const WholeTensor& tensor, Role role) {
  const WholeTensor* partner = source.find(tensor.name);
  if (partner != nullptr || role != Role::master) return partner;
  return source.find(std::string_view(tensor.name).substr(qualified_name(role, "").size()));
}

// Training would go on from these without an error, but not from the source's state.
void settle_training_state(Comparison& comparison, const NameFilter& filter) {
  const auto role_of = [&](const TensorMatch& pair) {
    return pair.target != nullptr ? comparison.target.entry_of(*pair.target).role
                                  : comparison.source.entry_of(*pair.source).role;
  };
  bool writes_model = false;
  bool writes_master = false;
  bool keeps_master = false;
  bool models_differ = false;
  for (const TensorMatch& pair : comparison.tensors) {
    const Role role = role_of(pair);
    const bool is_unpaired = pair.source == nullptr || pair.target == nullptr;
    writes_model |= role == Role::model && is_written(pair);
    // Some optimizers keep masters among their numbered state.
    const bool is_master =
        role == Role::master ||
        (role == Role::optimizer && checkpoint::role_of_tensor("", pair.name()) == Role::master);
    writes_master |= is_master && is_written(pair);
    keeps_master |= is_master && pair.status == MatchStatus::keep;
    models_differ |= role == Role::model && is_unpaired && !pair.name().ends_with(kZchBucket);
  }
  if (writes_model && keeps_master && !writes_master) {
    comparison.remarks.emplace_back(
        "the master weights stay the target's, and an optimizer that loads them will overwrite the "
        "model with them; load only the model");
  }
  bool keeps_numbered = false;
  for (TensorMatch& pair : comparison.tensors) {
    const bool is_copied = is_written(pair) && pair.status != MatchStatus::move;
    if (!models_differ || !is_copied || !is_numbered_state(*pair.target)) continue;
    if (!filter.include.empty()) continue;
    pair.status = MatchStatus::keep;
    keeps_numbered = true;
  }
  if (keeps_numbered) {
    comparison.remarks.emplace_back(
        "the optimizer's tensors stay the target's: they go by number, which may be another "
        "parameter's as the models differ; --include '*' copies them anyway");
  }
}

}  // namespace

Comparison::Comparison(Tree& tree, const ComparisonOptions& options) {
  JoinedChooser chooser(options.filter);
  target = open_indexed_tag(tree, options.target, chooser);
  chooser.require_matches();
  const auto is_wanted = [&](const WholeTensor& tensor) { return target.is_chosen(tensor); };
  if (std::ranges::none_of(target.tensors, is_wanted) && !options.filter.exclude.empty()) {
    fail(ENOENT, "--exclude leaves no tensor of the target");
  }
  source = open_indexed_tag(tree, options.source, chooser);
  require_chosen_parts(source, target, chooser);
  remarks = chooser.remarks("either checkpoint");
  const std::vector<ZchTable> found = find_zch_tables(target, options.owners);
  require_known_tables(options, found);
  for (const WholeTensor& tensor : target.tensors) {
    const WholeTensor* partner = partner_in(source, tensor, target.entry_of(tensor).role);
    // The bucket count describes the target's model, and is not something learnt.
    const bool is_kept = !target.is_chosen(tensor) || tensor.name.ends_with(kZchBucket);
    tensors.push_back(
        {is_kept ? MatchStatus::keep : status_of_pair(partner, tensor, false), partner, &tensor});
  }
  for (const ZchTable& table : found) {
    const auto is_chosen = [&](const WholeTensor* member) { return target.is_chosen(*member); };
    if (std::ranges::none_of(table.members, is_chosen)) continue;
    const TableMatch& match = tables.emplace_back(judge_table(source, target, table, options));
    if (table.is_sorted || match.verdict == Verdict::copy) continue;
    for (const WholeTensor* member : table.members) {
      TensorMatch& pair = tensors[target.entry_of(*member).position];
      if (pair.status == MatchStatus::keep || member->shape.empty()) continue;
      pair.status = status_of_pair(pair.source, *member, true);
    }
  }
  settle_tied_weights(tensors, target);
  for (const WholeTensor& tensor : source.tensors) {
    if (target.find(tensor.name) != nullptr || tensor.name.ends_with(kZchBucket)) continue;
    if (source.is_chosen(tensor)) tensors.push_back({MatchStatus::extra, &tensor});
  }
  settle_training_state(*this, options.filter);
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

#include "ops/transfer/zch_verdict.h"

#include <algorithm>

#include "base/error.h"
#include "checkpoint/joined/elements.h"

namespace ckptfs::ops {
namespace {

constexpr uint64_t kMostZchSegments = 1025;

// Of an i64 or i32 tensor.
void read_integers(const WholeTensor& tensor, uint64_t first, std::span<int64_t> out) {
  const uint64_t width = size_of(tensor.dtype);
  Buffer stored(out.size() * width);
  checkpoint::read_elements(tensor, first, stored.span());
  for (size_t i = 0; i < out.size(); ++i) {
    const uint8_t* value = stored.data() + i * width;
    out[i] = width == sizeof(int64_t) ? load<int64_t>(value) : load<int32_t>(value);
  }
}

// Empty unless the tensor is there, and is a list of at most `most` integers.
std::vector<int64_t> small_integers(const WholeTensor* tensor, uint64_t most) {
  if (tensor == nullptr || tensor->elements() > most) return {};
  if (tensor->dtype != DType::i64 && tensor->dtype != DType::i32) return {};
  std::vector<int64_t> values(tensor->elements());
  if (!values.empty()) read_integers(*tensor, 0, values);
  return values;
}

RowValues row_values_of(const WholeTensor& tensor, const ZchTable& table,
                        const StageProgress& stages) {
  const Progress progress = stages ? stages("Looking up " + table.name) : Progress();
  return [&tensor, progress, done = uint64_t{0}](uint64_t first, std::span<int64_t> out) mutable {
    read_integers(tensor, first, out);
    const uint64_t width = size_of(tensor.dtype);
    done = std::min(done + out.size(), tensor.elements());
    if (progress) progress(done * width, tensor.elements() * width);
  };
}

// Each step returns what stands in the way, or nothing.
class TableJudge {
 public:
  TableJudge(const IndexedTag& source, const IndexedTag& target, const ComparisonOptions& options,
             TableMatch& match)
      : source_(source), target_(target), options_(options), match_(match), table_(match.table) {}

  std::string judge() {
    match_.target.rows = table_.rows();
    const WholeTensor* ids = source_.find(table_.ids->name);
    if (ids == nullptr) return "the source lacks it; --exclude all of its tensors to start it anew";
    match_.source.rows = ids->shape.empty() ? 0 : ids->shape[0];
    if (table_.is_sorted) return judge_sorted();
    std::string problem = describe(source_, options_.source_settings, "source", match_.source);
    const std::string other = describe(target_, options_.target_settings, "target", match_.target);
    if (problem.empty()) problem = other;
    if (problem.empty()) problem = find_split_rows();
    return problem.empty() ? judge_hashed() : problem;
  }

 private:
  template <typename T>
  std::optional<T> given(const TableSetting<T>& setting) {
    for (const auto& [glob, value] : setting) {
      if (!table_.matches(glob)) continue;
      has_settings_ = true;
      return value;
    }
    return std::nullopt;
  }

  std::string describe(const IndexedTag& tag, const ModuleSettings& settings, std::string_view role,
                       ZchGeometry& geometry) {
    geometry.input_hash_size = given(settings.input_hash_size).value_or(0);
    geometry.max_probe = given(settings.max_probe).value_or(geometry.max_probe);
    geometry.reserved_percent = given(settings.reserved_percent).value_or(0);
    const auto flag = given(settings.buckets);
    const std::vector<int64_t> saved = small_integers(tag.find(table_.buffer(kZchBucket)), 1);
    if (saved.empty() || saved[0] <= 0) {
      geometry.buckets = flag.value_or(0);
      if (flag) return {};
      return fmt::format("the {0} does not record its bucket count; give --{0}-buckets", role);
    }
    geometry.buckets = static_cast<uint64_t>(saved[0]);
    if (flag.value_or(geometry.buckets) == geometry.buckets) return {};
    return fmt::format("the {0} records {1} buckets, but --{0}-buckets says {2}", role,
                       geometry.buckets, flag.value_or(0));
  }

  // Ids without their embeddings are as scrambled as ids in the wrong rows, and training hangs on
  // an id without metadata.
  std::string find_split_rows() const {
    for (const WholeTensor* member : table_.members) {
      const std::string& name = member->name;
      if (target_.is_chosen(*member) || name.starts_with("optimizer.") ||
          name.ends_with(kZchRuntimeMeta)) {
        continue;
      }
      const auto chosen = std::ranges::find_if(
          table_.members, [&](const auto* other) { return target_.is_chosen(*other); });
      return fmt::format("{} is left out, but {} is not; choose all or none of a table", name,
                         (*chosen)->name);
    }
    return {};
  }

  // Each rank sorts its own segment of rows, so the segments play the part of buckets.
  std::string judge_sorted() {
    const auto segments_in = [&](const IndexedTag& tag, ZchGeometry& geometry) {
      auto bounds = small_integers(tag.find(table_.buffer(kZchSegments)), kMostZchSegments);
      std::erase(bounds, -1);
      geometry.buckets = std::max<size_t>(bounds.size(), 1) - 1;
      return bounds;
    };
    if (segments_in(source_, match_.source) == segments_in(target_, match_.target) &&
        match_.source.rows == match_.target.rows) {
      return find_split_rows();
    }
    return fmt::format(
        "the source has {} rows in {} segments and the target {} in {}; a sorted table can only be "
        "copied to the same segments",
        match_.source.rows, match_.source.buckets, match_.target.rows, match_.target.buckets);
  }

  std::string judge_hashed() {
    const ZchGeometry& from = match_.source;
    const ZchGeometry& to = match_.target;
    const bool is_copy = from.rows == to.rows && from.buckets == to.buckets &&
                         from.input_hash_size == to.input_hash_size &&
                         from.max_probe <= to.max_probe &&
                         from.reserved_percent == to.reserved_percent;
    if (is_copy && !has_settings_) return {};
    if (from.buckets % to.buckets != 0 && !options_.rehash) {
      return fmt::format(
          "the source's {} buckets are not a multiple of the target's {}; --rehash moves its ids "
          "all the same",
          from.buckets, to.buckets);
    }
    std::string problem = find_odd_shape(source_, from, "source", is_copy);
    if (problem.empty()) problem = find_odd_shape(target_, to, "target", is_copy);
    if (problem.empty() && !is_copy) problem = find_doubtful();
    if (problem.empty()) problem = look_up(source_, from, "source");
    // A target that has been trained shows whether its own settings are right.
    if (problem.empty()) problem = look_up(target_, to, "target");
    if (!problem.empty() || is_copy) return problem;
    match_.verdict = Verdict::rebucket;
    match_.dropped = place_table(source_, match_, options_.progress).dropped;
    return {};
  }

  std::string find_odd_shape(const IndexedTag& tag, const ZchGeometry& geometry,
                             std::string_view role, bool is_copy) const {
    const WholeTensor& ids = *tag.find(table_.ids->name);
    if (ids.dtype != DType::i64 || ids.elements() != geometry.rows || geometry.rows == 0) {
      return fmt::format("the {}'s {} is not one i64 for each row", role, kZchIdentities);
    }
    if (geometry.rows >= kNoRow) return fmt::format("the {} has 2^32 rows or more", role);
    if (geometry.rows % geometry.buckets != 0) {
      return fmt::format("the {}'s {} rows do not make {} equal buckets", role, geometry.rows,
                         geometry.buckets);
    }
    for (const WholeTensor* member : table_.members) {
      const WholeTensor* own = tag.find(member->name);
      if (is_copy || own == nullptr || !target_.is_chosen(*member)) continue;
      if (!own->shape.empty() && own->shape[0] == geometry.rows) continue;
      return fmt::format("the {}'s {} does not have the table's {} rows", role, own->name,
                         geometry.rows);
    }
    return {};
  }

  std::string find_doubtful() const {
    for (const WholeTensor* tensor : table_.doubtful) {
      if (!target_.is_chosen(*tensor)) continue;
      return fmt::format(
          "{0} has as many rows, and its name does not say whose they are; give --per-row "
          "'{1}={0}' if they are this table's, or else --not-per-row '{0}'",
          tensor->name, table_.name);
    }
    const bool has_embeddings = std::ranges::any_of(table_.members, [&](const auto* member) {
      return !member->name.starts_with(table_.buffer("_hash_zch_")) &&
             !member->name.starts_with("optimizer.");
    });
    if (has_embeddings) return {};
    return fmt::format("no tensor with its {} rows of embeddings was found, so they cannot move",
                       table_.rows());
  }

  std::string look_up(const IndexedTag& tag, const ZchGeometry& geometry, std::string_view role) {
    const IdCensus census =
        find_ids(geometry, row_values_of(*tag.find(table_.ids->name), table_, options_.progress));
    if (&tag == &source_) match_.ids = census.ids + census.strays;
    if (census.strays == 0) return {};
    return fmt::format(
        "{0} of the {1}'s {2} ids, such as {3} in row {4}, are not where TorchRec looks with {5} "
        "buckets, input_hash_size {6}, max_probe {7} and {8}% reserved; give the model's settings "
        "with --{9}input-hash-size, --{9}max-probe and --{9}reserved-percent",
        census.strays, role, census.ids + census.strays, census.first_stray, census.first_stray_row,
        geometry.buckets, geometry.input_hash_size, geometry.max_probe, geometry.reserved_percent,
        &tag == &source_ ? "" : "target-");
  }

  const IndexedTag& source_;
  const IndexedTag& target_;
  const ComparisonOptions& options_;
  TableMatch& match_;
  const ZchTable& table_;
  bool has_settings_ = false;
};

}  // namespace

TableMatch judge_table(const IndexedTag& source, const IndexedTag& target, const ZchTable& table,
                       const ComparisonOptions& options) {
  TableMatch match{.table = table};
  match.problem = TableJudge(source, target, options, match).judge();
  if (!match.problem.empty()) match.verdict = Verdict::incompatible;
  return match;
}

RowPlacement place_table(const IndexedTag& source, const TableMatch& match,
                         const StageProgress& progress) {
  const ZchTable& table = match.table;
  const WholeTensor* hours = source.find(table.buffer(kZchMetadata));
  const bool has_hours =
      hours != nullptr && hours->dtype == DType::i32 && hours->elements() == match.source.rows;
  return place_ids(match.source, match.target,
                   row_values_of(*source.find(table.ids->name), table, progress),
                   has_hours ? row_values_of(*hours, table, progress) : RowValues());
}

}  // namespace ckptfs::ops

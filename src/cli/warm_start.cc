#include "cli/warm_start.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "cli/quantities.h"
#include "cli/reports/json.h"
#include "cli/reports/report_text.h"
#include "cli/tensor_options.h"

namespace ckptfs::cli {
namespace {

using PairStatus = ops::TensorMatch::Status;

constexpr Parameter table_option(std::string_view name, std::string_view help) {
  return repeated_option(name, help, "[TABLE=]N");
}

// Entries for some tables go before one for all.
template <typename Parse>
auto parse_table_setting(const Arguments& arguments, std::string_view flag, Parse parse) {
  ops::TableSetting<decltype(parse(""))> setting;
  for (const std::string& text : arguments.all(flag)) {
    const size_t equals = text.rfind('=');
    const bool has_glob = equals != std::string::npos;
    try {
      setting.emplace_back(has_glob ? text.substr(0, equals) : "*",
                           parse(has_glob ? text.substr(equals + 1) : text));
    } catch (const Error& error) {
      fail(EINVAL, "{}: {}", flag, error.what());
    }
  }
  std::stable_partition(setting.begin(), setting.end(),
                        [](const auto& entry) { return entry.first != "*"; });
  return setting;
}

uint64_t parse_id_range(std::string_view text) {
  const auto value = whole_text_as<uint64_t>(text);
  if (!value) fail(EINVAL, "'{}' is not a whole number, such as 4000000000", text);
  return *value;
}

uint64_t parse_positive_count(std::string_view text) {
  const uint64_t value = parse_count(text);
  if (value == 0) fail(EINVAL, "it must be at least 1");
  return value;
}

double parse_reserved_percent(std::string_view text) {
  const double value = parse_real(text);
  if (value < 0 || value >= 100) fail(EINVAL, "it must be at least 0, and below 100");
  return value;
}

// The target's own flag goes before the one for both.
template <typename Parse, typename Setting>
void parse_for_both_sides(const Arguments& arguments, std::string_view name, Parse parse,
                          Setting ops::ModuleSettings::* member, ops::ComparisonOptions& options) {
  const Setting both = parse_table_setting(arguments, fmt::format("--{}", name), parse);
  Setting own = parse_table_setting(arguments, fmt::format("--target-{}", name), parse);
  own.insert(own.end(), both.begin(), both.end());
  options.source_settings.*member = both;
  options.target_settings.*member = own;
}

std::string_view pair_status_text(PairStatus status) {
  // In the order of the enumeration.
  constexpr std::array<std::string_view, 8> kNames{"copy",  "cast",    "move",  "keep",
                                                   "extra", "missing", "shape", "type"};
  return kNames.at(static_cast<size_t>(status));
}

std::optional<formats::Tensor> form_of(const checkpoint::WholeTensor* tensor) {
  if (tensor == nullptr) return std::nullopt;
  return formats::Tensor{
      .dtype = tensor->dtype, .foreign_type = tensor->foreign_type, .shape = tensor->shape};
}

Json zch_geometry_json(const ops::ZchGeometry& geometry) {
  const auto known = [](uint64_t count) { return count != 0 ? Json(count) : Json(); };
  return Json::object({{"rows", known(geometry.rows)}, {"buckets", known(geometry.buckets)}});
}

std::string count_change_text(uint64_t from, uint64_t to) {
  const auto known = [](uint64_t count) { return count != 0 ? std::to_string(count) : "?"; };
  return from == to ? known(from) : known(from) + " -> " + known(to);
}

std::string module_name_of(const ops::ZchTable& table) {
  return table.module.substr(0, table.module.rfind('.'));
}

// Its module's name, if another table has the same short one.
std::string table_label(const ops::Comparison& comparison, const ops::ZchTable& table) {
  const auto namesakes = std::ranges::count_if(
      comparison.tables, [&](const auto& other) { return other.table.name == table.name; });
  return namesakes > 1 ? module_name_of(table) : table.name;
}

}  // namespace

std::vector<Parameter> warm_start_parameters(const std::vector<Parameter>& own) {
  std::vector<Parameter> all{
      {"SOURCE", Kind::tree_path, "The checkpoint with the trained values; `latest` is followed"},
      {"TARGET", Kind::tree_path, "A checkpoint of the model that is to start from them"}};
  all.insert(all.end(), own.begin(), own.end());
  all.insert(
      all.end(),
      {kIncludeOption,
       kExcludeOption,
       {"--rehash", Kind::flag, "Allow bucket counts that do not divide"},
       table_option("--source-buckets", "For a SOURCE that does not record them"),
       table_option("--target-buckets", "For a TARGET that does not record them"),
       table_option("--input-hash-size", "The tables' input_hash_size (default: 0)"),
       table_option("--max-probe", "Their max_probe (default: 128)"),
       table_option("--reserved-percent", "Their percent_reserved_slots, with opt-in (default: 0)"),
       table_option("--target-input-hash-size", "Where TARGET's differs"),
       table_option("--target-max-probe", "Where TARGET's differs"),
       table_option("--target-reserved-percent", "Where TARGET's differs"),
       repeated_option("--per-row", "More tensors whose rows are a table's", "TABLE=GLOB"),
       repeated_option("--not-per-row", "Tensors that only happen to have as many rows", "GLOB"),
       kJsonFlag});
  return all;
}

ops::ComparisonOptions parse_comparison_options(const Arguments& arguments) {
  ops::ComparisonOptions options{.source = arguments.value("SOURCE"),
                                 .target = arguments.value("TARGET"),
                                 .filter = name_filter_from(arguments),
                                 .rehash = arguments.has("--rehash")};
  using Settings = ops::ModuleSettings;
  options.source_settings.buckets =
      parse_table_setting(arguments, "--source-buckets", parse_positive_count);
  options.target_settings.buckets =
      parse_table_setting(arguments, "--target-buckets", parse_positive_count);
  parse_for_both_sides(arguments, "input-hash-size", parse_id_range, &Settings::input_hash_size,
                       options);
  parse_for_both_sides(arguments, "max-probe", parse_positive_count, &Settings::max_probe, options);
  parse_for_both_sides(arguments, "reserved-percent", parse_reserved_percent,
                       &Settings::reserved_percent, options);
  for (const std::string& text : arguments.all("--per-row")) {
    const size_t equals = text.find('=');
    if (equals == std::string::npos || equals == 0) {
      fail(EINVAL, "--per-row takes TABLE=GLOB, such as 'user=optimizer.0.*'");
    }
    options.owners.push_back({text.substr(0, equals), text.substr(equals + 1)});
  }
  for (const std::string& glob : arguments.all("--not-per-row")) {
    options.owners.push_back({"", glob});
  }
  return options;
}

std::string_view verdict_text(ops::Verdict verdict) {
  constexpr std::array<std::string_view, 3> kNames{"copy", "re-bucket", "incompatible"};
  return kNames.at(static_cast<size_t>(verdict));
}

Json comparison_json(const ops::Comparison& comparison) {
  const Json tables = json_list(comparison.tables, [](const ops::TableMatch& match) {
    return Json::object({{"name", match.table.name},
                         {"module", module_name_of(match.table)},
                         {"kind", match.table.is_sorted ? "sorted" : "hashed"},
                         {"verdict", verdict_text(match.verdict)},
                         {"problem", json_or_null(match.problem)},
                         {"source", zch_geometry_json(match.source)},
                         {"target", zch_geometry_json(match.target)},
                         {"ids", json_or_null(match.ids)},
                         {"dropped", match.dropped}});
  });
  const Json tensors = json_list(comparison.tensors, [](const ops::TensorMatch& pair) {
    return Json::object({{"name", pair.name()},
                         {"status", pair_status_text(pair.status)},
                         {"source", form_json(form_of(pair.source))},
                         {"target", form_json(form_of(pair.target))}});
  });
  return Json::object({{"verdict", verdict_text(comparison.verdict())},
                       {"dropped", comparison.dropped()},
                       {"tables", tables},
                       {"tensors", tensors}});
}

void print_comparison(const ops::Comparison& comparison, Output& output) {
  TextTable tensors("<<<<", {"STATUS", "TENSOR", "SOURCE", "TARGET"});
  bool has_tensors = false;
  for (const ops::TensorMatch& pair : comparison.tensors) {
    if (pair.status != PairStatus::cast && pair.status < PairStatus::extra) continue;
    tensors.add({std::string(pair_status_text(pair.status)), pair.name(),
                 form_text(form_of(pair.source)), form_text(form_of(pair.target))});
    has_tensors = true;
  }
  if (has_tensors) tensors.print(output);
  if (comparison.tables.empty()) return;
  if (has_tensors) output.line("");
  TextTable tables("<>>>><", {"TABLE", "ROWS", "BUCKETS", "IDS", "DROPPED", "VERDICT"});
  for (const ops::TableMatch& match : comparison.tables) {
    tables.add({table_label(comparison, match.table),
                count_change_text(match.source.rows, match.target.rows),
                count_change_text(match.source.buckets, match.target.buckets),
                match.ids ? std::to_string(*match.ids) : "",
                match.dropped > 0 ? std::to_string(match.dropped) : "",
                std::string(verdict_text(match.verdict))});
  }
  tables.print(output);
}

std::string comparison_summary(const ops::Comparison& comparison) {
  const auto count = [&](PairStatus status) -> uint64_t {
    return std::ranges::count(comparison.tensors, status, &ops::TensorMatch::status);
  };
  std::string text = counted(count(PairStatus::copy), "tensor") + " copied";
  const auto add = [&](uint64_t number, std::string_view what) {
    if (number > 0) text += fmt::format(", {} {}", number, what);
  };
  add(count(PairStatus::cast), "cast");
  add(count(PairStatus::move), "moved by row");
  add(count(PairStatus::keep), "kept from the target");
  add(count(PairStatus::extra), "only in the source");
  return text;
}

void note_obstacles(const ops::Comparison& comparison, Output& output) {
  output.notes(comparison.remarks);
  for (const ops::TableMatch& match : comparison.tables) {
    if (match.problem.empty() && match.dropped == 0) continue;
    const std::string what = match.problem.empty()
                                 ? fmt::format("no row is left for {} of its {} ids", match.dropped,
                                               match.ids.value_or(0))
                                 : match.problem;
    output.note(fmt::format("table {}: {}", table_label(comparison, match.table), what));
  }
  const auto& pairs = comparison.tensors;
  const auto first = std::ranges::find_if(pairs, &ops::TensorMatch::is_obstacle);
  if (first == pairs.end()) return;
  output.note(fmt::format(
      "the source has nothing that fits {} of the target, such as {}; with --exclude GLOB, a "
      "tensor keeps the target's values",
      counted(std::ranges::count_if(pairs, &ops::TensorMatch::is_obstacle), "tensor"),
      first->name()));
}

}  // namespace ckptfs::cli

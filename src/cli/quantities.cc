#include "cli/quantities.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "store/options.h"

namespace ckptfs::cli {
namespace {

struct Unit {
  std::string_view spellings;
  double scale;
};

constexpr std::array kSizeUnits{Unit{"b byte bytes", 1}, Unit{"k kb ki kib", 0x1p10},
                                Unit{"m mb mi mib", 0x1p20}, Unit{"g gb gi gib", 0x1p30},
                                Unit{"t tb ti tib", 0x1p40}};
constexpr std::array kTimeUnits{Unit{"ms", 1e6},
                                Unit{"s sec secs second seconds", 1e9},
                                Unit{"m min mins minute minutes", 60e9},
                                Unit{"h hr hrs hour hours", 3600e9},
                                Unit{"d day days", 24 * 3600e9},
                                Unit{"w week weeks", 7 * 24 * 3600e9}};
// Leaves room to add a present-day time to a duration.
constexpr double kLargestQuantity = 0x1p62;

std::string trimmed_lower(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return lower_case(text.substr(0, text.find_last_not_of(kBlanks) + 1));
}

// Removes the leading `characters`, and the blanks after it.
std::string_view take_prefix(std::string_view& text, std::string_view characters) {
  const std::string_view prefix = text.substr(0, text.find_first_not_of(characters));
  text.remove_prefix(std::min(text.find_first_not_of(' ', prefix.size()), text.size()));
  return prefix;
}

// Removes a number and its unit. `plain` stands in for a missing unit.
std::optional<double> take_quantity(std::string_view& text, std::span<const Unit> units,
                                    std::string_view plain) {
  const auto number = whole_text_as<double>(take_prefix(text, "0123456789."));
  std::string_view name = take_prefix(text, "abcdefghijklmnopqrstuvwxyz");
  if (name.empty()) name = plain;
  for (const Unit& unit : units) {
    const std::vector<std::string_view> spellings = split(unit.spellings, ' ');
    if (number && std::ranges::count(spellings, name) != 0) return *number * unit.scale;
  }
  return std::nullopt;
}

}  // namespace

uint32_t parse_count(std::string_view text) {
  const auto count = whole_text_as<uint32_t>(trimmed_lower(text));
  if (!count) fail(EINVAL, "'{}' is not a whole number such as 4", text);
  return *count;
}

uint32_t parse_count_or_all(std::string_view text) {
  const std::string lower = trimmed_lower(text);
  const auto count = lower == "all" ? kKeepAll : whole_text_as<uint32_t>(lower);
  if (!count) fail(EINVAL, "'{}' is neither a whole number nor 'all'", text);
  return *count;
}

uint64_t parse_size(std::string_view text) {
  const std::string lower = trimmed_lower(text);
  std::string_view rest = lower;
  const auto bytes = take_quantity(rest, kSizeUnits, "b");
  if (!bytes || !rest.empty()) fail(EINVAL, "'{}' is not a size such as 512M or 1.5GiB", text);
  if (*bytes > kLargestQuantity) fail(EINVAL, "'{}' is too large", text);
  return std::llround(*bytes);
}

Time parse_duration(std::string_view text) {
  const std::string lower = trimmed_lower(text);
  if (lower == "0") return 0;
  std::string_view rest = lower;
  double total = 0;
  do {
    const auto part = take_quantity(rest, kTimeUnits, "");
    if (!part) fail(EINVAL, "'{}' is not a time with a unit, such as 90s, 10m, 1h30m or 7d", text);
    total += *part;
  } while (!rest.empty());
  if (total > kLargestQuantity) fail(EINVAL, "'{}' is too long", text);
  return std::llround(total);
}

double parse_real(std::string_view text) {
  const std::string digits = trimmed_lower(text);
  const bool has_plus = digits.starts_with('+') && !digits.starts_with("+-");
  const auto value = whole_text_as<double>(std::string_view(digits).substr(has_plus ? 1 : 0));
  if (!value || !std::isfinite(*value)) {
    fail(EINVAL, "'{}' is not a number such as 0.25 or 1e-3", text);
  }
  return *value;
}

double parse_fraction(std::string_view text) {
  const std::string digits = trimmed_lower(text);
  const double value = digits.ends_with('%') ? parse_real(digits.substr(0, digits.size() - 1)) / 100
                                             : parse_real(text);
  if (value < 0 || value > 1) fail(EINVAL, "{} is not between 0 and 1", text);
  return value;
}

std::string format_time(Time time) {
  const time_t seconds = time / kSecond;
  std::tm local{};
  localtime_r(&seconds, &local);
  return fmt::format("{:%F %T}", local);
}

double seconds_of(Time time) {
  return static_cast<double>(time) / kSecond;
}

std::string counted(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace ckptfs::cli

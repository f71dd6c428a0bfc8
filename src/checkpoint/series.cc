#include "checkpoint/series.h"

#include <algorithm>

#include <span>
#include "base/text.h"
#include "checkpoint/names.h"

namespace ckptfs::checkpoint {
namespace {

using Words = std::initializer_list<std::string_view>;

constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz";
constexpr std::string_view kSeparators = "-_=. ";

bool is_digit_at(std::string_view text, size_t at) {
  return at < text.size() && text[at] >= '0' && text[at] <= '9';
}

size_t end_of_digits(std::string_view text, size_t at) {
  while (is_digit_at(text, at)) ++at;
  return at;
}

// A number in a name, such as 12, 0.93, 1e-05 or nan.
struct Number {
  size_t begin = 0;
  size_t end = 0;
  std::optional<uint64_t> whole;
  bool is_real = false;
  std::string_view label;      // the word just before it
  bool touches_label = false;  // with no separator between
};

// `name` is in lower case.
std::optional<Number> number_at(std::string_view name, size_t at) {
  Number number{.begin = at, .end = end_of_digits(name, at)};
  const size_t digits = number.end - at;
  if (digits == 0) {
    if (at == 0 || name[at - 1] != '=' || !is_one_of(name.substr(at, 3), {"nan", "inf"})) return {};
    number.end += 3;
  }
  if (name.substr(number.end, 1) == "." && is_digit_at(name, number.end + 1)) {
    number.end = end_of_digits(name, number.end + 1);
  }
  if (is_one_of(name.substr(number.end, 2), {"e-", "e+"}) && is_digit_at(name, number.end + 2)) {
    number.end = end_of_digits(name, number.end + 2);
  }
  number.is_real = number.end != at + digits;
  if (!number.is_real) number.whole = number_between("", name.substr(at, digits));
  std::string_view before = name.substr(0, at);
  before = before.substr(0, before.find_last_not_of(kSeparators) + 1);
  number.touches_label = before.size() == at;
  number.label = before.substr(before.find_last_not_of(kLetters) + 1);
  return number;
}

std::vector<Number> numbers_in(std::string_view name) {
  std::vector<Number> numbers;
  for (size_t at = 0; at < name.size();) {
    const std::optional<Number> number = number_at(name, at);
    if (number) numbers.push_back(*number);
    at = number ? number->end : at + 1;
  }
  return numbers;
}

bool names_a_score(std::string_view label) {
  return label.ends_with("loss") || label.ends_with("acc") ||
         is_one_of(label, {"accuracy", "score", "metric", "val", "reward", "error", "psnr", "iou",
                           "miou", "map", "dice", "wer", "cer", "ppl", "bleu", "auc", "fid"});
}

bool is_announced_step(std::string_view name, std::span<const Number> rest) {
  const Number& number = rest[0];
  // In ckpt-2025-01-31 it is a year.
  const bool goes_on = rest.size() > 1 && rest[1].begin == number.end + 1 && !rest[1].is_real;
  const Words words{"step", "steps", "epoch", "iter", "iteration", "checkpoint", "ckpt"};
  return number.end - number.begin == name.size() ||
         (!goes_on &&
          std::ranges::any_of(words, [&](auto word) { return number.label.ends_with(word); }));
}

bool may_count_saves(std::string_view name, std::span<const Number> rest) {
  const Number& number = rest[0];
  std::string_view unit = name.substr(number.end);
  unit = unit.substr(0, unit.find_first_not_of(kLetters));
  if (!is_one_of(unit, {"", "k", "ep", "epoch", "epochs", "step", "steps"})) return false;  // 7b
  // In resnet50 and fp16, it is part of a word.
  const bool is_padded = name[number.begin] == '0' || number.end - number.begin > 3;
  if (number.touches_label && !is_padded &&
      !is_one_of(number.label, {"", "model", "weights", "net", "e", "ep", "ba", "it"})) {
    return false;
  }
  return !names_a_score(number.label) &&
         !is_one_of(number.label,
                    {"seed", "fold",  "split", "run",          "trial", "exp",   "version", "v",
                     "rank", "shard", "part",  "consolidated", "of",    "layer", "size",    "dim",
                     "bs",   "lr",    "r",     "top"});
}

// Not ba1000, which is a word and a number.
bool is_hash(std::string_view word) {
  const size_t first_digit = std::min(word.find_first_not_of(kLetters), word.size());
  return word.size() >= 6 && !is_all_digits(word.substr(first_digit)) &&
         word.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// As in 20250131 or 2025-01-31.
bool starts_with_date(std::string_view text) {
  const size_t digits = end_of_digits(text, 0);
  const bool has_dashes = digits == 4 && end_of_digits(text, 5) == 7 && text[4] == '-';
  if (!text.starts_with("20") || (digits != 8 && !has_dashes)) return false;
  const std::string_view month = text.substr(has_dashes ? 5 : 4, 2);
  return month >= "01" && month <= "12";
}

// Leaves out what follows a number and tells only of that one save: a hash, a date with its time,
// or a mark such as "-last".
std::string without_remarks(std::string_view name) {
  std::string kept;
  bool is_in_date = false;
  for (size_t at = 0, end = 0; at < name.size(); at = end) {
    end = std::min(name.find_first_of("-_.", at + 1), name.size());
    const std::string word = lower_case(name.substr(at + 1, end - at - 1));
    const bool follows_number = !kept.empty() && is_digit_at(kept, kept.size() - 1);
    is_in_date = follows_number && name[at] != '.' &&
                 (starts_with_date(name.substr(at + 1)) || (is_in_date && is_all_digits(word)));
    const bool is_remark =
        is_hash(word) || is_one_of(word, {"last", "best", "final", "backup", "bak", "copy", "old"});
    if (!is_in_date && !(follows_number && is_remark)) kept += name.substr(at, end - at);
  }
  return kept;
}

StepName parse_name(std::string_view whole_name,
                    bool (*is_step)(std::string_view, std::span<const Number>)) {
  const std::string name = without_remarks(whole_name);
  const std::string lower = lower_case(name);
  const std::vector<Number> numbers = numbers_in(lower);
  StepName parsed;
  size_t copied = 0;
  for (size_t i = 0; i < numbers.size(); ++i) {
    const Number& number = numbers[i];
    const bool counts = number.whole && is_step(lower, std::span(numbers).subspan(i));
    // Before the step, a number without such a label is more often a setting, as in lr0.01-step5.
    const bool varies = number.is_real || is_one_of(number.label, {"samples", "tokens"});
    const bool is_score =
        !counts && (names_a_score(number.label) || (varies && !parsed.steps.empty()));
    if (!counts && !is_score) continue;
    parsed.series += name.substr(copied, number.begin - copied);
    copied = number.end;
    if (counts) parsed.steps.push_back(*number.whole);
    if (is_score) parsed.series.erase(parsed.series.find_last_not_of('-') + 1);  // its sign
    parsed.series += counts ? "/" : "//";
    parsed.has_score |= is_score;
  }
  parsed.series += name.substr(copied);
  if (parsed.steps.empty()) parsed.series = whole_name;
  return parsed;
}

}  // namespace

StepName parse_step_name(std::string_view name) {
  return parse_name(name, is_announced_step);
}

bool is_step_name(std::string_view name) {
  return !parse_step_name(name).steps.empty();
}

StepName place_in_series(std::string_view name) {
  constexpr size_t kMostCounters = 2;  // more make a date, whose parts may come in any order
  StepName announced = parse_step_name(name);
  if (!announced.steps.empty() || parse_shard_name(name)) return announced;
  StepName counted = parse_name(name, may_count_saves);
  return counted.steps.size() <= kMostCounters ? counted : announced;
}

bool has_word(std::string_view name, Words words) {
  std::string letters = lower_case(name);
  std::ranges::replace_if(letters, [](char c) { return c < 'a' || c > 'z'; }, ' ');
  return std::ranges::any_of(split(letters, ' '),
                             [&](std::string_view word) { return is_one_of(word, words); });
}

}  // namespace ckptfs::checkpoint

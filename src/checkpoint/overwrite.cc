#include "checkpoint/overwrite.h"

#include <algorithm>
#include <cstdlib>

#include "base/text.h"
#include "checkpoint/names.h"

namespace ckptfs::checkpoint {
namespace {

// Files this close in time may be of one save, however often the trainer saves.
constexpr Time kLeastSpreadOfSave = 30 * kSecond;
// Between two saves, the time from a save's first file to its last differs by less than this.
constexpr Time kMostDriftOfSave = 300 * kSecond;

// The files of all ranks, or all shards, give the same.
std::string without_digits(std::string_view path) {
  std::string text(path);
  std::erase_if(text, [](char c) { return c >= '0' && c <= '9'; });
  return text;
}

bool holds_weights(const OverwrittenFile& file) {
  return !is_companion_name(base_name(file.path));
}

bool holds_optimizer(const OverwrittenFile& file) {
  return is_optimizer_name(base_name(file.path));
}

bool is_rewritten(const OverwrittenFile& file) {
  return file.before && file.now && file.now != file.before &&
         !is_occasional_name(base_name(file.path));
}

// Whether no save is whole without it. A run that has shrunk leaves the files of its last ranks
// behind, so one of the same kind in this save stands in for it.
bool is_needed(std::span<const OverwrittenFile> files, const OverwrittenFile& file) {
  const auto stands_in = [&](const OverwrittenFile& other) {
    return is_rewritten(other) &&
           (holds_weights(file) ? holds_weights(other)
                                : without_digits(other.path) == without_digits(file.path));
  };
  return (holds_weights(file) || holds_optimizer(file)) && std::ranges::none_of(files, stands_in);
}

// Looks for files that were written from `since` on and are gone, as when a trainer deletes a save
// before the next, while none of their kind has come under another name.
Overwrite judge_lost_files(std::span<const OverwrittenFile> files, Time since) {
  Overwrite verdict = Overwrite::whole;
  for (const OverwrittenFile& lost : files) {
    const auto replaces_it = [&](const OverwrittenFile& file) {
      return !file.before && holds_weights(file) == holds_weights(lost) &&
             holds_optimizer(file) == holds_optimizer(lost);
    };
    if (lost.now || lost.before < since || is_occasional_name(base_name(lost.path)) ||
        std::ranges::any_of(files, replaces_it))
      continue;
    if (is_needed(files, lost)) return Overwrite::reduced;
    verdict = Overwrite::doubtful;
  }
  return verdict;
}

// Whether files that the earlier save wrote together are new, but far apart. They may be of two
// later saves, of which the first was not seen.
bool have_drifted_apart(std::span<const OverwrittenFile> files) {
  const auto last = std::ranges::max_element(files, {}, [](const OverwrittenFile& file) {
    return is_rewritten(file) ? file.now : std::nullopt;
  });
  const Time allowed =
      std::clamp((*last->now - *last->before) / 4, kLeastSpreadOfSave, kMostDriftOfSave);
  return std::ranges::any_of(files, [&](const OverwrittenFile& file) {
    return is_rewritten(file) &&
           *last->now - *file.now > std::abs(*last->before - *file.before) + allowed;
  });
}

}  // namespace

Overwrite judge_overwrite(std::span<const OverwrittenFile> files) {
  const OverwrittenFile* first = nullptr;
  bool has_new_state = false;
  for (const OverwrittenFile& file : files) {
    has_new_state |= file.now && file.now != file.before;
    if (!is_rewritten(file)) continue;
    if (first == nullptr || file.before < first->before) first = &file;
  }
  if (first == nullptr)
    return has_new_state ? judge_lost_files(files, INT64_MIN) : Overwrite::whole;

  const Time spread = std::max(kLeastSpreadOfSave, (*first->now - *first->before) / 2);
  // A file from before then was left alone by the earlier save too, as a frozen encoder is.
  const Time earlier_start = *first->before - spread;
  Overwrite verdict = judge_lost_files(files, earlier_start);
  if (have_drifted_apart(files)) verdict = std::max(verdict, Overwrite::doubtful);
  for (const OverwrittenFile& file : files) {
    if (file.now != file.before || file.now < earlier_start ||
        is_occasional_name(base_name(file.path)))
      continue;
    // One that is far closer to this save than to the earlier one was merely seen early.
    const Time since_earlier = *file.now - *first->before;
    if (since_earlier > spread && since_earlier > 10 * (*first->now - *file.now)) continue;
    if (is_needed(files, file)) return Overwrite::unfinished;
    verdict = std::max(verdict, Overwrite::doubtful);
  }
  return verdict;
}

bool has_come_round(std::span<const OverwrittenFile> files) {
  std::optional<Time> earlier_start;
  for (const OverwrittenFile& file : files) {
    if (is_rewritten(file))
      earlier_start = std::min(earlier_start.value_or(INT64_MAX), *file.before);
  }
  // One that both saves left out was written on its own, as when a job starts.
  return earlier_start && std::ranges::all_of(files, [&](const OverwrittenFile& file) {
           return is_rewritten(file) || is_occasional_name(base_name(file.path)) ||
                  (file.now < *earlier_start - kLeastSpreadOfSave && !is_needed(files, file));
         });
}

}  // namespace ckptfs::checkpoint

#include "checkpoint/overwrite.h"

#include <algorithm>
#include <cstdlib>
#include <set>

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

// Whether a file that was written from `since` on is gone, as when a trainer deletes a save before
// the next, and none of its kind has come under another name.
bool has_lost_a_file(std::span<const OverwrittenFile> files, Time since) {
  return std::ranges::any_of(files, [&](const OverwrittenFile& lost) {
    const auto replaces_it = [&](const OverwrittenFile& file) {
      return !file.before && holds_weights(file) == holds_weights(lost) &&
             holds_optimizer(file) == holds_optimizer(lost);
    };
    return !lost.now && lost.before >= since && !is_occasional_name(base_name(lost.path)) &&
           std::ranges::none_of(files, replaces_it);
  });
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
  std::set<std::string> rewritten;
  const OverwrittenFile* first = nullptr;
  bool has_new_state = false;
  bool has_new_weights = false;
  for (const OverwrittenFile& file : files) {
    has_new_state |= file.now && file.now != file.before;
    if (!is_rewritten(file)) continue;
    rewritten.insert(without_digits(file.path));
    has_new_weights |= holds_weights(file);
    if (first == nullptr || file.before < first->before) first = &file;
  }
  if (first == nullptr) {
    return has_new_state && has_lost_a_file(files, INT64_MIN) ? Overwrite::doubtful
                                                              : Overwrite::whole;
  }

  const Time spread = std::max(kLeastSpreadOfSave, (*first->now - *first->before) / 2);
  // A file from before then was left alone by the earlier save too, as a frozen encoder is.
  const Time earlier_start = *first->before - spread;
  Overwrite verdict = has_lost_a_file(files, earlier_start) || have_drifted_apart(files)
                          ? Overwrite::doubtful
                          : Overwrite::whole;
  for (const OverwrittenFile& file : files) {
    if (file.now != file.before || file.now < earlier_start ||
        is_occasional_name(base_name(file.path)))
      continue;
    // One that is far closer to this save than to the earlier one was merely seen early.
    const Time since_earlier = *file.now - *first->before;
    if (since_earlier > spread && since_earlier > 10 * (*first->now - *file.now)) continue;
    // A run that has shrunk leaves the files of its last ranks behind.
    const bool is_needed = holds_optimizer(file) || (!has_new_weights && holds_weights(file));
    if (is_needed && !rewritten.contains(without_digits(file.path))) return Overwrite::unfinished;
    verdict = Overwrite::doubtful;
  }
  return verdict;
}

}  // namespace ckptfs::checkpoint

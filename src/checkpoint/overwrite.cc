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

// What a save has rewritten so far.
struct Rewritten {
  explicit Rewritten(std::span<const OverwrittenFile> files) {
    for (const OverwrittenFile& file : files) {
      if (!is_rewritten(file)) continue;
      kinds.insert(without_digits(file.path));
      has_weights |= holds_weights(file);
      if (first == nullptr || file.before < first->before) first = &file;
    }
  }

  // Whether the save is not whole without it. A run that has shrunk leaves the files of its last
  // ranks behind, so one of the same kind stands in for it.
  bool needs(const OverwrittenFile& file) const {
    if (holds_weights(file)) return !has_weights;
    return holds_optimizer(file) && !kinds.contains(without_digits(file.path));
  }

  std::set<std::string> kinds;
  bool has_weights = false;
  const OverwrittenFile* first = nullptr;  // in the earlier save
};

// Looks for files that were written from `since` on and are gone, as when a trainer deletes a save
// before the next, while none of their kind has come under another name.
Overwrite judge_lost_files(std::span<const OverwrittenFile> files, const Rewritten& rewritten,
                           Time since) {
  Overwrite verdict = Overwrite::whole;
  for (const OverwrittenFile& lost : files) {
    const auto replaces_it = [&](const OverwrittenFile& file) {
      return !file.before && holds_weights(file) == holds_weights(lost) &&
             holds_optimizer(file) == holds_optimizer(lost);
    };
    if (lost.now || lost.before < since || is_occasional_name(base_name(lost.path)) ||
        std::ranges::any_of(files, replaces_it))
      continue;
    if (rewritten.needs(lost)) return Overwrite::reduced;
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
  const Rewritten rewritten(files);
  const OverwrittenFile* first = rewritten.first;
  if (first == nullptr) {
    const bool has_new_state = std::ranges::any_of(
        files, [](const OverwrittenFile& file) { return file.now && file.now != file.before; });
    return has_new_state ? judge_lost_files(files, rewritten, INT64_MIN) : Overwrite::whole;
  }

  const Time spread = std::max(kLeastSpreadOfSave, (*first->now - *first->before) / 2);
  // A file from before then was left alone by the earlier save too, as a frozen encoder is.
  const Time earlier_start = *first->before - spread;
  Overwrite verdict = judge_lost_files(files, rewritten, earlier_start);
  if (have_drifted_apart(files)) verdict = std::max(verdict, Overwrite::doubtful);
  for (const OverwrittenFile& file : files) {
    if (file.now != file.before || file.now < earlier_start ||
        is_occasional_name(base_name(file.path)))
      continue;
    // One that is far closer to this save than to the earlier one was merely seen early.
    const Time since_earlier = *file.now - *first->before;
    if (since_earlier > spread && since_earlier > 10 * (*first->now - *file.now)) continue;
    if (rewritten.needs(file)) return Overwrite::unfinished;
    verdict = std::max(verdict, Overwrite::doubtful);
  }
  return verdict;
}

bool has_come_round(std::span<const OverwrittenFile> files) {
  const Rewritten rewritten(files);
  if (rewritten.first == nullptr) return false;
  // One that both saves left out was written on its own, as when a job starts.
  const Time earlier_start = *rewritten.first->before - kLeastSpreadOfSave;
  return std::ranges::all_of(files, [&](const OverwrittenFile& file) {
    return is_rewritten(file) || is_occasional_name(base_name(file.path)) ||
           (file.now < earlier_start && !rewritten.needs(file));
  });
}

}  // namespace ckptfs::checkpoint

#include "checkpoint/overwrite.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "checkpoint/names.h"

namespace ckptfs::checkpoint {
namespace {

// Files this close in time may be of one save, however often the trainer saves.
constexpr Time kLeastSpreadOfSave = 30 * kSecond;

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

// Whether all files of this kind have gone, as when a trainer deletes a save before the next.
bool has_lost_all(std::span<const OverwrittenFile> files,
                  bool (*is_of_kind)(const OverwrittenFile&), Time since) {
  bool has_lost = false;
  for (const OverwrittenFile& file : files) {
    if (!is_of_kind(file)) continue;
    if (file.now) return false;
    has_lost |= file.before >= since;
  }
  return has_lost;
}

}  // namespace

Overwrite judge_overwrite(std::span<const OverwrittenFile> files) {
  std::set<std::string> rewritten;
  const OverwrittenFile* first = nullptr;
  bool has_new_state = false;
  bool has_new_weights = false;
  for (const OverwrittenFile& file : files) {
    if (!file.now || file.now == file.before) continue;
    has_new_state = true;
    if (!file.before || is_occasional_name(base_name(file.path))) continue;
    rewritten.insert(without_digits(file.path));
    has_new_weights |= holds_weights(file);
    if (first == nullptr || file.before < first->before) first = &file;
  }
  const auto by_losses = [&](Time since) {
    const bool has_lost =
        has_lost_all(files, holds_weights, since) || has_lost_all(files, holds_optimizer, since);
    return has_new_state && has_lost ? Overwrite::doubtful : Overwrite::whole;
  };
  if (first == nullptr) return by_losses(INT64_MIN);

  const Time spread = std::max(kLeastSpreadOfSave, (*first->now - *first->before) / 2);
  // A file from before then was left alone by the earlier save too, as a frozen encoder is.
  const Time earlier_start = *first->before - spread;
  Overwrite verdict = by_losses(earlier_start);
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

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

// It is saved only when the score improves.
bool is_best_so_far(const OverwrittenFile& file) {
  return has_word(base_name(file.path), {"best"});
}

}  // namespace

Overwrite judge_overwrite(std::span<const OverwrittenFile> files) {
  std::set<std::string> rewritten;
  const OverwrittenFile* first = nullptr;
  bool has_new_weights = false;
  for (const OverwrittenFile& file : files) {
    if (file.now == file.before || is_best_so_far(file)) continue;
    rewritten.insert(without_digits(file.path));
    has_new_weights |= !is_companion_name(base_name(file.path));
    if (first == nullptr || file.before < first->before) first = &file;
  }
  if (first == nullptr) return Overwrite::whole;

  const Time spread = std::max(kLeastSpreadOfSave, (first->now - first->before) / 2);
  Overwrite verdict = Overwrite::whole;
  for (const OverwrittenFile& file : files) {
    // One that is much newer than the earlier save belongs to this one, and was seen early.
    if (file.now != file.before || is_best_so_far(file) || file.now > first->before + spread)
      continue;
    // A run that has shrunk leaves the files of its last ranks behind.
    if (is_companion_name(base_name(file.path)) && !rewritten.contains(without_digits(file.path)))
      return Overwrite::unfinished;
    // One that is much older was left alone before, as a frozen encoder is.
    if (file.now < first->before - spread) continue;
    if (!has_new_weights) return Overwrite::unfinished;
    verdict = Overwrite::doubtful;
  }
  return verdict;
}

}  // namespace ckptfs::checkpoint

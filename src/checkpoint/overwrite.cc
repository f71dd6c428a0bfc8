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

}  // namespace

Overwrite judge_overwrite(std::span<const OverwrittenFile> files) {
  std::set<std::string> rewritten;
  const OverwrittenFile* first = nullptr;
  bool has_new_weights = false;
  for (const OverwrittenFile& file : files) {
    if (file.now == file.before || is_occasional_name(base_name(file.path))) continue;
    rewritten.insert(without_digits(file.path));
    has_new_weights |= !is_companion_name(base_name(file.path));
    if (first == nullptr || file.before < first->before) first = &file;
  }
  if (first == nullptr) return Overwrite::whole;

  const Time spread = std::max(kLeastSpreadOfSave, (first->now - first->before) / 2);
  Overwrite verdict = Overwrite::whole;
  for (const OverwrittenFile& file : files) {
    const std::string_view name = base_name(file.path);
    // One that is much older was left alone before, as a frozen encoder is.
    if (file.now != file.before || is_occasional_name(name) || file.now < first->before - spread)
      continue;
    // One that is far closer to this save than to the earlier one was merely seen early.
    const Time since_earlier = file.now - first->before;
    if (since_earlier > spread && since_earlier > 10 * (first->now - file.now)) continue;
    // A run that has shrunk leaves the files of its last ranks behind.
    const bool is_needed =
        is_optimizer_name(name) || (!has_new_weights && !is_companion_name(name));
    if (is_needed && !rewritten.contains(without_digits(file.path))) return Overwrite::unfinished;
    verdict = Overwrite::doubtful;
  }
  return verdict;
}

}  // namespace ckptfs::checkpoint

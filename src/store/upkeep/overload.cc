#include "store/upkeep/overload.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/log.h"
#include "store/upkeep/retention.h"

namespace ckptfs {
namespace {

constexpr uint64_t kBytesBetweenLooks = 4 * kMiB;
// These two keep a status file, or one `rm -r` during a save, from making many rounds.
constexpr uint64_t kSmallestRound = kMiB;
constexpr Time kShortestRound = kSecond / 10;
constexpr size_t kMostUnpackedSaves = 2;
// Less than this is packed in a moment, and is not worth losing any history for.
constexpr uint64_t kSmallestPile = 32 * kMiB;

}  // namespace

void Overload::admit(uint64_t bytes) {
  const uint64_t before = written_.fetch_add(bytes);
  if (before / kBytesBetweenLooks == (before + bytes) / kBytesBetweenLooks) return;
  const Lock lock(mutex_);
  errors_.attempt("dropping unpacked history", [&] {
    mutex_.assume_held();
    update_rounds();
    relieve(excess());
  });
}

void Overload::end_if_caught_up() {
  if (!is_on_) return;
  uint64_t pile = 0;
  for (const UnpackedHistory& file : content_table::unpacked_history(*core_.index.read()))
    pile += file.size;
  if (pile < kSmallestRound) is_on_ = false;
}

void Overload::update_rounds() {
  std::map<uint64_t, UnpackedHistory> waiting;
  for (UnpackedHistory& file : content_table::unpacked_history(*core_.index.read())) {
    waiting.emplace(file.entry, std::move(file));
  }
  for (Round& round : rounds_) {
    std::erase_if(round.files, [&](const auto& file) { return waiting.erase(file.entry) == 0; });
    round.bytes = 0;
    for (const UnpackedHistory& file : round.files) round.bytes += file.size;
  }
  std::erase_if(rounds_, [](const Round& round) { return round.files.empty(); });
  if (waiting.empty()) return;

  const Time now = core_.os().now();
  const auto has_ended = [&](const Round& round) {
    return round.bytes >= kSmallestRound && std::abs(now - round.start) >= kShortestRound &&
           written_ - round.written_before >= round.bytes / 2;
  };
  if (rounds_.empty() || has_ended(rounds_.back())) rounds_.push_back({now, written_});
  for (auto& [entry, file] : waiting) {
    rounds_.back().bytes += file.size;
    rounds_.back().files.push_back(std::move(file));
  }
}

std::vector<Overload::UnpackedHistory> Overload::excess() {
  uint64_t pile = 0;
  for (const Round& round : rounds_) pile += round.bytes;
  if (rounds_.size() > kMostUnpackedSaves && pile >= kSmallestPile &&
      pile >= 2 * rounds_.front().bytes && !is_on_.exchange(true)) {
    log_info("saves come faster than they can be packed; unpacked history is dropped early");
  }
  std::vector<UnpackedHistory> files;
  if (!is_on_) return files;
  for (const Round& round : rounds_) {
    pile -= round.bytes;
    // Small files do not push out a large save.
    if (&round == &rounds_.back() || pile < round.bytes / 2) break;
    files.insert(files.end(), round.files.begin(), round.files.end());
  }
  return files;
}

void Overload::relieve(const std::vector<UnpackedHistory>& excess) {
  if (excess.empty()) return;
  std::set<uint64_t> entries;
  std::vector<ContentId> contents;
  for (const UnpackedHistory& file : excess) {
    // One that is being packed or uploaded would stay on the disk all the same.
    if (core_.contents.find_held(file.content)) continue;
    entries.insert(file.entry);
    contents.push_back(file.content);
  }
  if (drop_early(core_, entries)) collector_.release_staged(contents);

  // What is left of a file's versions is what `--keep` asks for.
  std::map<std::string, std::vector<ContentId>> versions;
  for (const UnpackedHistory& file : content_table::unpacked_history(*core_.index.read())) {
    if (!file.is_trash) versions[file.path].push_back(file.content);
  }
  std::vector<ContentId> overdue;
  for (const auto& [path, ids] : versions) {
    if (std::min<size_t>(ids.size(), core_.retention.keep) <= kMostUnpackedSaves) continue;
    overdue.insert(overdue.end(), ids.begin(), ids.end() - kMostUnpackedSaves);
  }
  if (overdue.empty()) return;
  std::ranges::sort(overdue);
  const std::shared_ptr<void> throttled = free_space_.note_throttled_writer();
  BlockLock::Hold hold(lock_);
  free_space_.pack(overdue, hold.heartbeat());
}

}  // namespace ckptfs

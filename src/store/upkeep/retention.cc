#include "store/upkeep/retention.h"

#include <algorithm>

#include "store/tables/names.h"

namespace ckptfs {
namespace {

// Nothing while the content is staged: a version counts only once it is known whole and durable.
std::optional<bool> is_complete(const IndexView& index, ContentId id) {
  const std::optional<ContentInfo> content = index.content(id);
  if (content && content->state == ContentInfo::State::staged) return std::nullopt;
  return content && content->flaw == Flaw::none;
}

struct Verdicts {
  std::vector<HistoryEntry> expired;
  std::vector<HistoryEntry> incomplete;  // and not yet in the trash
  std::vector<HistoryEntry> spare;       // kept, unless space is short
};

// `entries` are of one path, oldest first.
void judge_path(const IndexView& index, std::span<const HistoryEntry> entries,
                const Retention& retention, Time now, Verdicts& verdicts) {
  const bool has_versions = std::ranges::count(entries, 0, &HistoryEntry::trashed) > 0;
  const auto current = has_versions ? index.resolve(entries.front().path) : std::nullopt;
  // Until the file at the path is whole, the version before it is the only good copy.
  bool is_needed = current && !is_complete(index, current->content).value_or(false);
  uint32_t kept = 0;
  for (auto entry = entries.end(); entry != entries.begin();) {
    --entry;  // newest first
    if (entry->held) continue;
    if (entry->trashed != 0) {
      (now - entry->trashed >= retention.trash ? verdicts.expired : verdicts.spare)
          .push_back(*entry);
      continue;
    }
    const std::optional<bool> complete = is_complete(index, index.get(entry->ino).content);
    if (!complete) continue;
    if (!*complete) {
      verdicts.incomplete.push_back(*entry);
    } else if (std::exchange(is_needed, false)) {
      ++kept;
    } else {
      (kept++ < retention.keep ? verdicts.spare : verdicts.expired).push_back(*entry);
    }
  }
}

Verdicts judge_history(Core& core, Time now) {
  const IndexView index = core.read();
  const std::vector<HistoryEntry> entries = index.history_below("");
  Verdicts verdicts;
  for (auto first = entries.begin(); first != entries.end();) {
    const auto last = std::find_if(first, entries.end(),
                                   [&](const auto& entry) { return entry.path != first->path; });
    judge_path(index, {first, last}, core.retention, now, verdicts);
    first = last;
  }
  return verdicts;
}

void drop_entries(Core& core, std::span<const HistoryEntry> entries) {
  // On a full disk, only a small transaction fits.
  constexpr size_t kMostAtOnce = 256;
  while (!entries.empty()) {
    const auto slice = entries.first(std::min(kMostAtOnce, entries.size()));
    entries = entries.subspan(slice.size());
    core.write([&](Transaction& index) {
      for (const auto& entry : slice) index.forget(entry);
    });
  }
}

// Null unless the inode holds a complete file, staged or not.
std::shared_ptr<Content> complete_content(Core& core, Ino ino) {
  const ContentId id = core.read().find(ino).value_or(Inode()).content;
  try {
    std::shared_ptr<Content> content = core.contents.open(id);
    // Judging an edit of a remote file could mean a fetch.
    const bool is_unknown = content->staged() && content->needs_fetch();
    return !is_unknown && content->flaw() == Flaw::none ? content : nullptr;
  } catch (const Error& error) {
    if (error.code() != ENOENT) throw;
    return nullptr;
  }
}

// Those of `wanted` at one path that may go. What stands in for them is first made durable.
std::vector<HistoryEntry> early_drops_at(Core& core, const std::string& path,
                                         const std::set<uint64_t>& wanted) {
  const std::optional<Inode> current = core.read().resolve(path);
  std::vector<HistoryEntry> newest_first = core.read().history_at(path);
  std::ranges::reverse(newest_first);
  std::vector<std::shared_ptr<Content>> successors;
  if (auto whole = current ? complete_content(core, current->ino) : nullptr) {
    successors.push_back(std::move(whole));
  }
  uint32_t kept = 0;
  std::vector<HistoryEntry> drops;
  for (const HistoryEntry& entry : newest_first) {
    const bool is_version = entry.trashed == 0;
    const bool has_place =
        (current && successors.empty()) || (is_version && kept < core.retention.keep);
    if (auto whole = has_place ? complete_content(core, entry.ino) : nullptr) {
      successors.push_back(std::move(whole));
      kept += is_version ? 1 : 0;
    } else if (wanted.contains(entry.id)) {
      drops.push_back(entry);
    }
  }
  if (drops.empty()) return drops;
  for (const auto& content : successors) {
    const auto staged = content->staged();
    if (staged && !staged->is_durable()) staged->make_durable(false);
  }
  return drops;
}

}  // namespace

bool drop_early(Core& core, const std::set<uint64_t>& entries) {
  std::set<std::string> paths;
  for (const auto& file : content_table::unpacked_history(*core.index.read())) {
    if (entries.contains(file.entry)) paths.insert(file.path);
  }
  std::vector<HistoryEntry> drops;
  for (const std::string& path : paths) {
    std::ranges::move(early_drops_at(core, path, entries), std::back_inserter(drops));
  }
  drop_entries(core, drops);
  return !drops.empty();
}

Time expire_history(Core& core) {
  const Time now = core.os().now();
  const Verdicts verdicts = judge_history(core, now);
  drop_entries(core, verdicts.expired);
  if (core.retention.trash == 0) {
    drop_entries(core, verdicts.incomplete);
  } else if (!verdicts.incomplete.empty()) {
    core.write([&](Transaction& index) {
      for (const auto& entry : verdicts.incomplete) index.move_to_trash(entry, now);
    });
  }
  const Time oldest = names_table::oldest_trash(*core.index.read());
  return oldest == 0 ? 0 : oldest + std::min(core.retention.trash, INT64_MAX - oldest);
}

bool shed_history(Core& core, bool all) {
  Verdicts verdicts = judge_history(core, core.os().now());
  std::vector<HistoryEntry>& spare = verdicts.spare;
  std::ranges::sort(spare, {},
                    [](const auto& entry) { return std::pair(entry.trashed == 0, entry.id); });
  if (!all) {
    const size_t trash = std::ranges::count_if(spare, [](const auto& e) { return e.trashed != 0; });
    spare.resize(divide_up(trash > 0 ? trash : spare.size(), 2));
  }
  for (const auto* worthless : {&verdicts.expired, &verdicts.incomplete}) {
    spare.insert(spare.end(), worthless->begin(), worthless->end());
  }
  drop_entries(core, spare);
  return !spare.empty();
}

}  // namespace ckptfs

#include "store/upkeep/retention.h"

#include <algorithm>

#include "store/names/history.h"
#include "store/names/names.h"

namespace ckptfs {
namespace {

// Nothing while the content is staged: a version counts only once it is known whole and durable.
std::optional<bool> is_complete(Db& db, ContentId content) {
  Rows row = db.query("SELECT staged, flaw FROM contents WHERE id = ?", {content});
  if (!row.next()) return false;
  return row.number(0) != 0 ? std::nullopt : std::optional(row.number(1) == 0);
}

struct Verdicts {
  std::vector<history::Entry> expired;
  std::vector<history::Entry> incomplete;  // and not yet in the trash
  std::vector<history::Entry> spare;       // kept, unless space is short
};

// `entries` are of one path, oldest first.
void judge_path(Db& db, std::span<const history::Entry> entries, const Retention& retention,
                Time now, Verdicts& verdicts) {
  const bool has_versions = std::ranges::count(entries, 0, &history::Entry::trashed) > 0;
  const auto current = has_versions ? names::resolve(db, entries.front().path) : std::nullopt;
  // Until the file at the path is whole, the version before it is the only good copy.
  bool is_needed = current && !is_complete(db, current->content).value_or(false);
  uint32_t kept = 0;
  for (auto entry = entries.end(); entry != entries.begin();) {
    --entry;  // newest first
    if (entry->trashed != 0) {
      (now - entry->trashed >= retention.trash ? verdicts.expired : verdicts.spare)
          .push_back(*entry);
      continue;
    }
    const std::optional<bool> complete = is_complete(db, names::get(db, entry->ino).content);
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
  const auto db = core.index.read();
  const std::vector<history::Entry> entries = history::below(*db, "");
  Verdicts verdicts;
  for (auto first = entries.begin(); first != entries.end();) {
    const auto last = std::find_if(first, entries.end(),
                                   [&](const auto& entry) { return entry.path != first->path; });
    judge_path(*db, {first, last}, core.retention, now, verdicts);
    first = last;
  }
  return verdicts;
}

void drop_entries(Core& core, std::span<const history::Entry> entries) {
  // On a full disk, only a small transaction fits.
  constexpr size_t kMostAtOnce = 256;
  while (!entries.empty()) {
    const auto slice = entries.first(std::min(kMostAtOnce, entries.size()));
    entries = entries.subspan(slice.size());
    core.index.write([&](Db& db) {
      for (const auto& entry : slice) {
        // A version that went to the trash meanwhile starts its time there.
        db.run("DELETE FROM history WHERE id = ? AND trashed = ?", {entry.id, entry.trashed});
      }
    });
  }
}

}  // namespace

Time expire_history(Core& core) {
  const Time now = core.os().now();
  const Verdicts verdicts = judge_history(core, now);
  drop_entries(core, verdicts.expired);
  if (core.retention.trash == 0) {
    drop_entries(core, verdicts.incomplete);
  } else if (!verdicts.incomplete.empty()) {
    core.index.write([&](Db& db) {
      for (const auto& entry : verdicts.incomplete) {
        db.run("UPDATE history SET trashed = ? WHERE id = ?", {now, entry.id});
      }
    });
  }
  const auto oldest = static_cast<Time>(
      core.index.read()->number("SELECT min(trashed) FROM history WHERE trashed != 0"));
  return oldest == 0 ? 0 : oldest + std::min(core.retention.trash, INT64_MAX - oldest);
}

bool shed_history(Core& core, bool all) {
  Verdicts verdicts = judge_history(core, core.os().now());
  std::vector<history::Entry>& spare = verdicts.spare;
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

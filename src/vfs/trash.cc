#include "vfs/trash.h"

#include <sys/stat.h>

#include <set>

namespace ckptfs {
namespace {

// Deletions that follow one another this closely are taken for one `rm -r`.
constexpr Time kSweepGap = 10 * kSecond;

}  // namespace

std::vector<HistoryEntry> removed_together(const IndexView& index, const HistoryEntry& top) {
  std::vector<HistoryEntry> removed{top};
  const auto is_folder = [&](Ino ino) { return S_ISDIR(index.find(ino).value_or(Inode()).mode); };
  if (!is_folder(top.ino)) return removed;

  std::vector<HistoryEntry> nearby = index.history_below(top.path);
  for (HistoryEntry& own : index.history_at(top.path)) nearby.push_back(std::move(own));
  std::ranges::sort(nearby, std::greater(), &HistoryEntry::id);
  std::set<std::string, std::less<>> taken;
  std::set<std::string, std::less<>> folders{top.path};
  Time earliest = top.retired;
  for (HistoryEntry& entry : nearby) {
    if (!entry.deleted || entry.id >= top.id) continue;
    if (entry.path == top.path || earliest - entry.retired > kSweepGap) break;
    earliest = entry.retired;
    if (!folders.contains(parent_path(entry.path)) || !taken.insert(entry.path).second) continue;
    if (is_folder(entry.ino)) folders.insert(entry.path);
    removed.push_back(std::move(entry));
  }
  std::ranges::sort(removed, {}, &HistoryEntry::path);
  return removed;
}

}  // namespace ckptfs

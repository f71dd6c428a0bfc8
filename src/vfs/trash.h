#pragma once

// What one deletion took away, for `restore` and .history. Thread-safe.

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "base/text.h"
#include "store/index_view.h"

namespace ckptfs {

// `top`, and if that is a folder, all that was removed together with it. By path.
std::vector<HistoryEntry> removed_together(const IndexView& index, const HistoryEntry& top);

// Gives each folder the newest mtime of what it holds. Removing its files stamped it, and
// checkpoint rotation goes by that time. A File has a member `inode`.
template <typename File>
void backdate_folders(std::map<std::string, File>& by_path) {
  std::map<std::string, Time> newest_inside;
  for (auto item = by_path.end(); item != by_path.begin();) {
    --item;  // Backwards, so a folder comes after what it holds.
    Inode& inode = item->second.inode;
    if (newest_inside.contains(item->first)) inode.mtime = newest_inside[item->first];
    Time& parent = newest_inside[std::string(parent_path(item->first))];
    parent = std::max(parent, inode.mtime);
  }
}

}  // namespace ckptfs

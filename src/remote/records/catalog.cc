#include "remote/records/catalog.h"

#include <algorithm>
#include <climits>

#include "base/subpath.h"
#include "base/text.h"

namespace ckptfs::remote {

std::string conflict_path(const std::string& path, const Digest& version) {
  const std::string suffix = ".conflict-" + version.hex().substr(0, 8);
  const std::string name(base_name(path).substr(0, NAME_MAX - suffix.size()));
  return join_path(parent_path(path), name + suffix);
}

std::string_view path_in_conflict(std::string_view name, const Digest& version) {
  const std::string suffix = conflict_path("", version);
  return name.ends_with(suffix) ? name.substr(0, name.size() - suffix.size()) : "";
}

Catalog::Catalog(Records records, std::vector<std::string> damage)
    : records_(std::move(records)), damage_(std::move(damage)) {
  std::set<std::pair<Digest, std::string_view>> ended;
  for (const auto& [name, record] : records_) {
    for (const Entry& entry : record->entries) {
      for (const Digest& other : entry.replaces) ended.emplace(other, entry.path);
    }
  }
  for (const auto& [name, record] : records_) {
    for (const Entry& entry : record->entries) {
      if (entry.kind == Entry::Kind::removal || ended.contains({name, entry.path})) continue;
      paths_[entry.path].push_back({name, &record->tag, &entry});
    }
  }
  for (auto& [path, live] : paths_) {
    std::ranges::sort(live, std::greater(), [](const LiveEntry& one) {
      return std::tuple(one->kind == Entry::Kind::folder, one->mtime, one.record);
    });
  }
}

std::span<const LiveEntry> Catalog::at(std::string_view path) const {
  const auto found = paths_.find(path);
  return found == paths_.end() ? std::span<const LiveEntry>() : found->second;
}

bool Catalog::has(std::string_view path, const Digest& version) const {
  return std::ranges::any_of(at(path), [&](const auto& live) { return live->version == version; });
}

std::vector<LiveEntry> Catalog::versions_at(std::string_view path) const {
  std::vector<LiveEntry> versions;
  std::set<Digest> seen;
  for (const LiveEntry& live : at(path)) {
    if (seen.insert(live->kind == Entry::Kind::folder ? Digest() : live->version).second) {
      versions.push_back(live);
    }
  }
  return versions;
}

std::vector<Conflict> Catalog::conflicts_under(std::string_view top) const {
  std::vector<Conflict> conflicts;
  for (const auto& [path, live] : paths_) {
    if (live.size() < 2 || !path_below(top, path)) continue;
    Conflict conflict{path};
    const std::vector<LiveEntry> versions = versions_at(path);
    for (const LiveEntry& older : std::span(versions).subspan(1)) {
      conflict.others.push_back(conflict_path(path, older->version));
    }
    if (!conflict.others.empty()) conflicts.push_back(std::move(conflict));
  }
  return conflicts;
}

}  // namespace ckptfs::remote

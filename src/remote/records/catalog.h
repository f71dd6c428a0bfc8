#pragma once

#include <memory>
#include <set>

#include "remote/records/tag_record.h"

namespace ckptfs::remote {

// An entry that no other has ended.
struct LiveEntry {
  Digest record;
  const std::string* tag = nullptr;
  const Entry* entry = nullptr;

  const Entry* operator->() const { return entry; }
};

// A path with several versions, none of which was written over the others.
struct Conflict {
  std::string path;
  std::vector<std::string> others;  // the names under which a new reader sees the older ones
};

// The name beside `path` for one of its versions.
std::string conflict_path(const std::string& path, const Digest& version);
// The path that such a name stands beside, or "" for any other name.
std::string_view path_in_conflict(std::string_view name, const Digest& version);

// The union of a remote's tag records at one moment. Immutable.
class Catalog {
 public:
  using Records = std::map<Digest, std::shared_ptr<const TagRecord>>;
  using Paths = std::map<std::string, std::vector<LiveEntry>, std::less<>>;

  Catalog(Records records, std::vector<std::string> damage);

  const Records& records() const { return records_; }
  // What is wrong with the records that could not be used.
  const std::vector<std::string>& damage() const { return damage_; }

  // Folders come first, and then the newest. Several entries may hold one version.
  const Paths& paths() const { return paths_; }
  std::span<const LiveEntry> at(std::string_view path) const;
  bool has(std::string_view path, const Digest& version) const;
  // The first entry of each version. Folders count as one.
  std::vector<LiveEntry> versions_at(std::string_view path) const;
  std::vector<Conflict> conflicts_under(std::string_view top) const;

 private:
  Records records_;
  std::vector<std::string> damage_;
  Paths paths_;
};

}  // namespace ckptfs::remote

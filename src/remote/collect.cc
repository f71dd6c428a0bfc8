#include "remote/collect.h"

#include <algorithm>

#include "base/error.h"
#include "base/subpath.h"
#include "remote/lease.h"

namespace ckptfs::remote {
namespace {

// For each path, the records whose entries are to be ended.
using Endings = std::map<std::string, std::set<Digest>>;

// Equal endings give equal bytes, so that a collection can tell that it has nothing to do.
Bytes removal_record(const Endings& endings) {
  TagRecord record;
  for (const auto& [path, records] : endings) {
    record.entries.push_back({.path = path, .replaces = {records.begin(), records.end()}});
  }
  return record.serialize();
}

uint64_t delete_names(Remote& remote, const std::vector<std::string>& doomed) {
  const std::shared_ptr<const Catalog> catalog = remote.refresh();
  Endings endings;
  std::set<std::string_view> files;
  for (const std::string& name : doomed) {
    if (name.empty()) fail(EINVAL, "name each tag to delete, and not the whole remote");
    bool is_known = false;
    for (const auto& [path, entries] : catalog->paths()) {
      for (const LiveEntry& live : entries) {
        const bool is_version = entries.size() > 1 && conflict_path(path, live->version) == name;
        if (!path_below(name, path) && !is_version) continue;
        endings[path].insert(live.record);
        if (live->kind != Entry::Kind::folder) files.insert(path);
        is_known = true;
      }
    }
    if (!is_known) fail(ENOENT, "{} has no {}, so nothing was deleted", remote.url(), name);
  }
  if (endings.empty()) return 0;
  const Bytes record = removal_record(endings);
  remote.put(Shelf::tags, Digest::of(record), record);
  return files.size();
}

class RemoteCollector {
 public:
  RemoteCollector(Remote& remote, Time patience, CollectReport& report)
      : remote_(remote), report_(report), lease_(remote, Lease::Purpose::collect, patience) {}

  void run() {
    const std::shared_ptr<const Catalog> catalog = remote_.refresh();
    if (!catalog->damage().empty()) fail_damaged("{}", catalog->damage().front());
    std::set<Digest> files;
    for (const auto& [path, entries] : catalog->paths()) {
      for (const LiveEntry& live : entries) {
        if (live->has_data()) files.insert(live->file);
      }
    }
    const std::set<Digest> data = data_of(*catalog, files);
    remove_dead_records(*catalog);
    remove_others(Shelf::files, files);
    remove_others(Shelf::data, data);
    for (const auto& [name, size] : remote_.list(Shelf::tags)) report_.stored_bytes += size;
  }

 private:
  std::set<Digest> data_of(const Catalog& catalog, const std::set<Digest>& files) {
    const std::vector<Digest> names(files.begin(), files.end());
    std::mutex mutex;
    std::set<Digest> data;
    remote_.pool().for_each(names.size(), [&](size_t index) {
      try {
        const FileRecord record = remote_.file_record(names[index]);
        const std::lock_guard lock(mutex);
        for (const DataObject& object : record.objects) data.insert(object.name);
      } catch (const Error& error) {
        if (!error.is_damage()) throw;
        fail_damaged("cannot tell what {} needs: {}. Or delete that file with --delete",
                     path_with_record(catalog, names[index]), error.what());
      }
    });
    return data;
  }

  static std::string path_with_record(const Catalog& catalog, const Digest& file) {
    for (const auto& [path, entries] : catalog.paths()) {
      if (std::ranges::any_of(entries, [&](auto& live) { return live->file == file; })) return path;
    }
    return "";
  }

  // Removing a record could revive the entries that it ends, so others take over its endings first.
  void remove_dead_records(const Catalog& catalog) {
    std::set<Digest> living;
    for (const auto& [path, entries] : catalog.paths()) {
      for (const LiveEntry& live : entries) living.insert(live.record);
    }
    Endings meanwhile;
    Endings lasting;
    for (const auto& [name, record] : catalog.records()) {
      for (const Entry& entry : record->entries) {
        const auto is_it = [&](const LiveEntry& live) { return live.entry == &entry; };
        if (entry.kind == Entry::Kind::removal ||
            std::ranges::any_of(catalog.at(entry.path), is_it)) {
          continue;
        }
        meanwhile[entry.path].insert(name);
        if (living.contains(name)) lasting[entry.path].insert(name);
      }
    }
    const auto put = [&](const Endings& endings) {
      const Bytes record = removal_record(endings);
      const Digest name = Digest::of(record);
      if (!endings.empty() && !catalog.records().contains(name))
        remote_.put(Shelf::tags, name, record);
      return name;
    };
    const Digest scaffold = put(meanwhile);
    living.insert(put(lasting));
    std::vector<Digest> dead;
    for (const auto& [name, record] : catalog.records()) {
      if (!living.contains(name) && name != scaffold) dead.push_back(name);
    }
    remove_all(Shelf::tags, dead);
    if (!meanwhile.empty() && !living.contains(scaffold)) remove_all(Shelf::tags, {scaffold});
  }

  void remove_others(Shelf shelf, const std::set<Digest>& needed) {
    std::vector<Digest> unneeded;
    for (const auto& [name, size] : remote_.list(shelf)) {
      if (!needed.contains(name)) unneeded.push_back(name);
      (needed.contains(name) ? report_.stored_bytes : report_.freed_bytes) += size;
    }
    remove_all(shelf, unneeded);
    report_.removed_objects += unneeded.size();
  }

  void remove_all(Shelf shelf, const std::vector<Digest>& names) {
    remote_.pool().for_each(names.size(), [&](size_t index) {
      lease_.require_held();
      remote_.remove(shelf, names[index]);
    });
  }

  Remote& remote_;
  CollectReport& report_;
  Lease lease_;
};

}  // namespace

CollectReport collect(Remote& remote, const std::vector<std::string>& doomed, Time patience) {
  remote.connect(false);
  CollectReport report{.deleted_files = delete_names(remote, doomed)};
  try {
    RemoteCollector(remote, patience, report).run();
  } catch (const Error& error) {
    if (doomed.empty() || error.code() == ECANCELED) throw;
    fail(error.code(), "the names are deleted, but their space is not yet free: {}", error.what());
  }
  return report;
}

}  // namespace ckptfs::remote

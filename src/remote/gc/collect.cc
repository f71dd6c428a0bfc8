#include "remote/gc/collect.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/subpath.h"
#include "base/text.h"
#include "remote/lease.h"
#include "remote/log.h"

namespace ckptfs::remote {
namespace {

using Fate = SharedFolder::Fate;

// Whether the glob names `path` or a folder above it.
bool is_named_by(const std::string& glob, std::string_view path) {
  for (; !path.empty(); path = parent_path(path)) {
    if (path == glob ||
        fnmatch(glob.c_str(), std::string(path).c_str(), FNM_PATHNAME | FNM_PERIOD) == 0)
      return true;
  }
  return false;
}

bool is_doomed_by(const std::string& glob, const Fate& fate) {
  const std::string plain = without_history(glob);
  // Kept weights do lie in a .history.
  if (is_named_by(glob, fate.path)) return true;
  if (fate.state == SharedFolder::State::live) return false;
  return is_named_by(plain, fate.path) || is_named_by(plain, SharedFolder::past_path(fate));
}

// Removals and renames always stay, for the nodes that have yet to push what they concern.
std::set<uint64_t> choose(const Catalog& catalog, const CollectOptions& options,
                          const std::string& url, CollectReport& report) {
  if (std::ranges::count(options.doomed, "") > 0)
    fail(EINVAL, "name each tag to delete, and not the whole remote");
  if (options.doomed.empty() && !options.older_than) return {};
  const Time now = Os::real().now();
  std::set<uint64_t> chosen;
  std::set<std::string> idle(options.doomed.begin(), options.doomed.end());
  std::set<std::string> paths;
  for (const auto& [key, op] : catalog.operations()) {
    if (!op->is_put()) continue;
    const Fate& fate = catalog.folder().fate_of(key);
    bool is_named = options.doomed.empty();
    for (const std::string& glob : options.doomed) {
      if (!is_doomed_by(glob, fate)) continue;
      is_named = true;
      idle.erase(glob);
    }
    const bool is_old =
        fate.state != SharedFolder::State::live && now - fate.since >= options.older_than;
    if (!is_named || (options.older_than && !is_old)) continue;
    chosen.insert(key);
    paths.insert(SharedFolder::past_path(fate));
    report.deleted_files += op->kind != Operation::Kind::folder ? 1 : 0;
  }
  if (!idle.empty()) fail(ENOENT, "{} has no {}, so nothing was deleted", url, *idle.begin());
  for (const std::string& path : paths) {
    if (!paths.contains(std::string(parent_path(path)))) report.deleted.push_back(path);
  }
  std::ranges::sort(report.deleted, natural_less);
  return chosen;
}

std::set<Digest> data_of(Remote& remote, const Catalog& catalog,
                         const std::vector<Operation>& kept) {
  Guarded<std::set<Digest>> data;
  remote.pool().for_each(kept.size(), [&](size_t index) {
    if (!kept[index].has_data()) return;
    try {
      const FileRecord record = remote.file_record(kept[index].file);
      const auto all = data.lock();
      for (const DataObject& object : record.objects) all->insert(object.name);
    } catch (const Error& error) {
      if (!error.is_damage()) throw;
      fail_damaged("cannot tell what {} needs: {}. Or delete that file with --delete",
                   catalog.folder().fate_of(kept[index].key).path, error.what());
    }
  });
  return std::move(*data.lock());
}

}  // namespace

CollectReport collect(Remote& remote, const CollectOptions& options) {
  remote.connect(false);
  Log log(remote);
  std::optional<Lease> lease;
  if (!options.dry_run) {
    // A slip of the finger is told at once, and not after the wait for the lease.
    CollectReport unused;
    choose(*log.refresh(), options, remote.url(), unused);
    lease.emplace(remote, Lease::Purpose::collect, options.patience);
    log.upgrade();
  }
  const std::shared_ptr<const Catalog> catalog = log.refresh();
  if (!catalog->damage().empty()) fail_damaged("{}", catalog->damage().front());
  CollectReport report;
  const std::set<uint64_t> chosen = choose(*catalog, options, remote.url(), report);
  std::vector<Operation> kept;
  std::map<ObjectKind, std::set<Digest>> needed;
  for (const auto& [key, op] : catalog->operations()) {
    if (chosen.contains(key)) continue;
    kept.push_back(*op);
    if (op->has_data()) needed[ObjectKind::files].insert(op->file.object);
  }
  // Records that share an object are fetched once if they come together.
  std::ranges::sort(kept, {}, &Operation::file);
  needed[ObjectKind::data] = data_of(remote, *catalog, kept);
  if (lease && (!chosen.empty() || catalog->records().size() > 1)) {
    lease->require_held();
    log.rewrite(*catalog, std::move(kept));
  }
  uint64_t removed_bytes = 0;
  std::set<Digest>& parity = needed[ObjectKind::parity] = needed[ObjectKind::data];
  parity.insert(needed[ObjectKind::files].begin(), needed[ObjectKind::files].end());
  for (const auto& [name, size] : remote.list(ObjectKind::log)) {
    parity.insert(name);
    report.stored_bytes += size;
  }
  needed[ObjectKind::mark] = parity;
  for (const ObjectKind kind : {ObjectKind::tags, ObjectKind::files, ObjectKind::data,
                                ObjectKind::parity, ObjectKind::mark}) {
    std::vector<Digest> unneeded;
    for (const auto& [name, size] : remote.list(kind)) {
      const bool is_needed = needed[kind].contains(name);
      if (!is_needed) unneeded.push_back(name);
      // The records of format 1 have only moved into the log.
      if (kind != ObjectKind::tags) (is_needed ? report.stored_bytes : removed_bytes) += size;
    }
    if (kind == ObjectKind::files || kind == ObjectKind::data)
      report.removed_objects += unneeded.size();
    if (!lease) continue;
    remote.pool().for_each(unneeded.size(), [&](size_t index) {
      lease->require_held();
      remote.remove(kind, unneeded[index]);
    });
  }
  const bool are_kept = removed_bytes > 0 && remote.objects().keeps_removed_objects();
  (are_kept ? report.noncurrent_bytes : report.freed_bytes) += removed_bytes;
  return report;
}

}  // namespace ckptfs::remote

#include "remote/log.h"

#include <algorithm>

#include "base/error.h"
#include "remote/records/format_1.h"

namespace ckptfs::remote {
namespace {

// Far below the thousand that one listing holds, since many nodes may add one each at once.
constexpr size_t kMostLogObjects = 24;
constexpr size_t kMostMergedOperations = 200'000;
constexpr int kListingAttempts = 8;

std::vector<Digest> names_in(const ObjectSizes& objects) {
  std::vector<Digest> names;
  for (const auto& [name, size] : objects) names.push_back(name);
  return names;
}

}  // namespace

// Returns false if one has gone since it was listed.
template <typename Record>
bool Log::fetch_records(ObjectKind kind, const std::vector<Digest>& names, uint64_t size_limit,
                        std::map<Digest, Record>& records, std::vector<std::string>& damage) {
  Mutex results;  // guards `records` and `damage`
  std::atomic<bool> has_all = true;
  remote_.pool().for_each(names.size(), [&](size_t index) {
    try {
      Record record = remote_.parse<Record>(kind, names[index],
                                            remote_.fetch(kind, names[index], size_limit)->view());
      const Lock lock(results);
      records.emplace(names[index], std::move(record));
    } catch (const Error& error) {
      if (error.code() == ENOENT) {
        has_all = false;
        return;
      }
      if (!error.is_damage()) throw;
      const Lock lock(results);
      damage.emplace_back(error.what());
    }
  });
  std::ranges::sort(damage);
  return has_all;
}

// A listing that runs beside a merge may miss both the new object and those that it replaces. A
// second one that still has all of the first cannot have.
ObjectSizes Log::list_steadily() {
  ObjectSizes listed = remote_.list(ObjectKind::log);
  const std::shared_ptr<const Catalog> known = catalog();
  const auto is_listed = [&](const auto& record) { return listed.contains(record.first); };
  if (known && !listed.empty() && std::ranges::all_of(known->records(), is_listed)) return listed;
  // A folder that is not mounted, or another remote, must not pass for this one emptied.
  remote_.connect(false);
  for (int attempt = 0; attempt < kListingAttempts; ++attempt) {
    const ObjectSizes before = std::exchange(listed, remote_.list(ObjectKind::log));
    if (std::ranges::all_of(before, is_listed)) return listed;
  }
  fail(EREMOTEIO, "{} changes too quickly to be listed; try again", remote_.url());
}

std::shared_ptr<const Catalog> Log::read_format_1(const std::shared_ptr<const Catalog>& before) {
  const std::vector<Digest> names = names_in(remote_.list(ObjectKind::tags));
  WireWriter all;
  for (const Digest& name : names) all.raw(name.bytes);
  const Digest version = Digest::of(all.bytes());
  if (before && before->records().contains(version) && before->damage().empty()) return before;
  std::map<Digest, TagRecord> records;
  std::vector<std::string> damage;
  fetch_records(ObjectKind::tags, names, kTagRecordLimit, records, damage);
  return std::make_shared<const Catalog>(
      Catalog::Records{{version, std::make_shared<const LogRecord>(living_entries(records))}},
      damage);
}

std::shared_ptr<const Catalog> Log::refresh() {
  const uint64_t number = ++refreshes_;
  const std::shared_ptr<const Catalog> before = catalog();
  std::shared_ptr<const Catalog> after;
  for (int attempt = 0; !after; ++attempt) {
    if (attempt == kListingAttempts)
      fail(EREMOTEIO, "{} lists objects that it does not have", remote_.url());
    if (remote_.is_format_1()) {
      after = read_format_1(before);
      // Another node may have upgraded it meanwhile, and begun to remove those records.
      remote_.connect(false);
      if (!remote_.is_format_1()) after = nullptr;
      continue;
    }
    Catalog::Records records;
    std::vector<Digest> unknown;
    for (const Digest& name : names_in(list_steadily())) {
      if (before && before->records().contains(name)) {
        records.emplace(name, before->records().at(name));
      } else {
        unknown.push_back(name);
      }
    }
    std::map<Digest, LogRecord> fetched;
    std::vector<std::string> damage;
    if (remote_.is_format_1() ||
        !fetch_records(ObjectKind::log, unknown, kLogRecordLimit, fetched, damage))
      continue;
    for (auto& [name, record] : fetched)
      records.emplace(name, std::make_shared<const LogRecord>(std::move(record)));
    const bool is_same = before && before->records() == records && before->damage() == damage;
    after =
        is_same ? before : std::make_shared<const Catalog>(std::move(records), std::move(damage));
  }
  for (const auto& [name, record] :
       before&& before != after ? before->records() : Catalog::Records()) {
    if (!after->records().contains(name)) remote_.forget(ObjectKind::log, name);
  }
  const auto stored = catalog_.lock();
  if (number > stored_refresh_) {
    stored_refresh_ = number;
    *stored = after;
  }
  return *stored;
}

void Log::upgrade() {
  if (!remote_.is_format_1()) return;
  const std::shared_ptr<const Catalog> old = refresh();
  if (!remote_.is_format_1()) return;
  if (!old->damage().empty()) fail_damaged("{}", old->damage().front());
  append(old->records().begin()->second->operations);
  remote_.mark_upgraded();
}

void Log::append(std::vector<Operation> operations) {
  if (operations.empty()) return;
  const Bytes bytes = LogRecord{.operations = std::move(operations)}.serialize();
  remote_.put(ObjectKind::log, Digest::of(bytes), bytes);
}

void Log::replace(LogRecord merged) {
  // In this order it compresses best, and equal sets give equal objects.
  std::ranges::sort(merged.operations, {},
                    [](const Operation& op) { return std::pair(op.time, op.key); });
  const Bytes bytes = merged.serialize();
  const Digest name = Digest::of(bytes);
  remote_.put(ObjectKind::log, name, bytes);
  remote_.pool().for_each(merged.replaces.size(),
                          [&](size_t i) { remote_.remove(ObjectKind::log, merged.replaces[i]); });
  if (merged.operations.empty()) remote_.remove(ObjectKind::log, name);
}

void Log::compact() {
  const std::shared_ptr<const Catalog> now = refresh();
  if (now->records().size() <= kMostLogObjects) return;
  std::vector<std::pair<size_t, Digest>> by_size;
  LogRecord merged;
  for (const auto& [name, record] : now->records()) {
    if (now->is_replaced(name)) {
      merged.replaces.push_back(name);  // left by a merge that was cut off
    } else {
      by_size.emplace_back(record->operations.size(), name);
    }
  }
  std::ranges::sort(by_size);
  // An object is merged again only with about its own size of others, so each operation is
  // rewritten a logarithmic number of times.
  size_t total = 0;
  size_t left = by_size.size();
  for (const auto& [size, name] : by_size) {
    if ((left <= kMostLogObjects / 2 && size > total) || total + size > kMostMergedOperations)
      break;
    total += size;
    --left;
    merged.replaces.push_back(name);
    for (const Operation& op : now->records().at(name)->operations) {
      if (now->find(op.key) == &op) merged.operations.push_back(op);
    }
  }
  if (merged.replaces.size() < 2) return;
  replace(std::move(merged));
  refresh();
}

void Log::rewrite(const Catalog& catalog, std::vector<Operation> operations) {
  LogRecord merged{.operations = std::move(operations)};
  for (const auto& [name, record] : catalog.records()) merged.replaces.push_back(name);
  replace(std::move(merged));
}

}  // namespace ckptfs::remote

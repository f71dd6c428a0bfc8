#include "remote/sync/repair.h"

#include <algorithm>

#include "base/subpath.h"
#include "base/text.h"
#include "remote/lease.h"
#include "remote/remotes.h"
#include "remote/sync/file_uploader.h"

namespace ckptfs::remote {
namespace {

// Those of `files` that lack an object, or need one that is known to be damaged.
std::vector<const Operation*> broken_among(Remote& remote, std::vector<const Operation*> files) {
  if (files.empty()) return {};
  remote.load_marks();
  const ObjectSizes records = remote.list(ObjectKind::files);
  const ObjectSizes data = remote.list(ObjectKind::data);
  const auto is_there = [&](const DataObject& object) {
    return data.contains(object.name) && data.at(object.name) == object.size &&
           !remote.is_known_damaged(ObjectKind::data, object.name);
  };
  remote.pool().for_each(files.size(), [&](size_t index) {
    const FileRef& file = files[index]->file;
    try {
      if (records.contains(file.object) &&
          !remote.is_known_damaged(ObjectKind::files, file.object) &&
          std::ranges::all_of(remote.file_record(file).objects, is_there))
        files[index] = nullptr;
    } catch (const Error& error) {
      if (!error.is_damage()) throw;
    }
  });
  std::erase(files, nullptr);
  // Oldest first, so that deltas find their bases.
  std::ranges::sort(files, {}, &Operation::time);
  return files;
}

// The store's packed copy of a version that the remote has, or 0.
ContentId own_copy(const IndexView& index, const Operation& op) {
  const std::optional<FeedEntry> entry = index.feed_entry(op.key);
  const std::optional<Inode> inode = entry ? index.find(entry->ino) : std::nullopt;
  if (!inode || inode->size != op.size || entry->saved != op.saved) return 0;
  const std::optional<ContentInfo> content = index.content(inode->content);
  return content && content->state == ContentInfo::State::packed ? inode->content : 0;
}

class Repairer {
 public:
  Repairer(Tree& tree, Remote& remote) : tree_(tree), remote_(remote), log_(remote) {}

  void show(const Progress& progress) const {
    remote_.require_uncancelled();
    if (progress) progress(done_, total_);
  }

  HealthReport run() {
    remote_.connect(false);
    Lease lease(remote_, Lease::Purpose::push, kPushPatience);
    if (remote_.has_damaged_marker()) {
      remote_.write_marker();
      note(fmt::format("wrote the marker of {} anew", remote_.url()));
    }
    remote_.load_marks();
    const std::vector<ObjectName> lost = mend_objects(lease);
    restore_log(lost, lease);
    PushReport resent;
    resend_broken_files(tree_, remote_, log_, "", resent);
    if (resent.files > 0) {
      note(fmt::format("sent {} file{} to {} again", resent.files, resent.files == 1 ? "" : "s",
                       remote_.url()));
    }
    list_what_is_left();
    if (!report_.damaged.empty()) remote_.publish_damage();
    return report_;
  }

 private:
  void note(const std::string& repair) {
    tree_.store().note_repair(repair);
    report_.repairs.push_back(repair);
  }

  // Returns those that parity cannot mend.
  std::vector<ObjectName> mend_objects(Lease& lease) {
    std::vector<std::pair<ObjectName, uint64_t>> objects;
    for (const ObjectKind kind : {remote_.is_format_1() ? ObjectKind::tags : ObjectKind::log,
                                  ObjectKind::files, ObjectKind::data}) {
      for (const auto& [name, size] : remote_.list(kind)) {
        objects.push_back({{kind, name}, size});
        total_ += size;
      }
    }
    Guarded<std::vector<ObjectName>> lost;
    remote_.pool().for_each(objects.size(), [&](size_t i) {
      const auto& [object, size] = objects[i];
      lease.require_held();
      try {
        const std::string repair = remote_.mend(object.kind, object.name);
        const auto one_at_a_time = lost.lock();
        if (!repair.empty()) note(repair);
      } catch (const Error& error) {
        // Another node may have merged a log record away meanwhile.
        if (!error.is_damage() && error.code() != ENOENT) throw;
        if (error.is_damage()) lost.lock()->push_back(object);
      }
      done_ += size;
    });
    return std::move(*lost.lock());
  }

  // Sends again what the remote once had from this store. Other stores do so at their next push.
  void restore_log(const std::vector<ObjectName>& lost, Lease& lease) {
    if (remote_.is_format_1()) return;
    Store& store = tree_.store();
    const Merged merged(store, id_of(store, remote_), remote_.url(), log_.refresh());
    std::vector<OutgoingTag> tags = outgoing_tags(store, merged, "");
    std::erase_if(tags, [&](const OutgoingTag& tag) {
      return std::ranges::none_of(tag.changes, [&](const Outgoing& change) {
        return change.unsent->sent == nullptr && change.unsent->entry.holder == merged.remote;
      });
    });
    const PushReport sent = send_tags(tree_, remote_, log_, merged, std::move(tags), {});
    for (const std::string& tag : sent.tags) {
      note(fmt::format("sent {} to {} again", tag.empty() ? "." : tag, remote_.url()));
    }
    for (const auto& [kind, name] : lost) {
      if (kind != ObjectKind::log || !remote_.is_known_damaged(kind, name)) continue;
      lease.require_held();
      report_.problems.push_back(fmt::format(
          "{} was beyond mending, and is now {}. The changes that it held return when the stores "
          "that made them push again",
          remote_.url_of(kind, name), remote_.set_aside(kind, name)));
    }
  }

  void list_what_is_left() {
    const std::shared_ptr<const Catalog> catalog = log_.refresh();
    std::ranges::copy(catalog->damage(), std::back_inserter(report_.problems));
    std::vector<const Operation*> files;
    for (const auto& [key, op] : catalog->operations()) {
      if (op->has_data()) files.push_back(op);
    }
    report_.files = files.size();
    for (const Operation* op : broken_among(remote_, files)) {
      const SharedFolder::Fate& fate = catalog->folder().fate_of(op->key);
      report_.damaged.push_back({.path = fate.path,
                                 .is_history = fate.state != SharedFolder::State::live,
                                 .size = op->size,
                                 .lost_bytes = op->size});
    }
    std::ranges::stable_sort(report_.damaged, natural_less, &DamagedFile::path);
  }

  Tree& tree_;
  Remote& remote_;
  Log log_;
  HealthReport report_;
  std::atomic<uint64_t> done_ = 0;
  std::atomic<uint64_t> total_ = 0;
};

}  // namespace

void resend_broken_files(Tree& tree, Remote& remote, Log& log, const std::string& top,
                         PushReport& report) {
  Store& store = tree.store();
  const std::shared_ptr<const Catalog> catalog = log.refresh();
  std::vector<const Operation*> files;
  for (const IndexView index = store.read(); const auto& [key, op] : catalog->operations()) {
    if (op->has_data() && path_below(top, catalog->folder().fate_of(key).path) &&
        own_copy(index, *op) != 0)
      files.push_back(op);
  }
  files = broken_among(remote, std::move(files));
  if (files.empty()) return;
  Lease lease(remote, Lease::Purpose::push, kPushPatience);
  log.upgrade();
  const std::shared_ptr<const Catalog> leased = log.refresh();
  FileUploader uploader(store, remote, leased);
  std::vector<Operation> mended;
  std::vector<size_t> uploads;
  for (const Operation* old : files) {
    const Operation* op = leased->find(old->key);
    const ContentId content = op != nullptr ? own_copy(store.read(), *op) : 0;
    if (content == 0) continue;
    try {
      uploads.push_back(
          uploader.add(*store.view(content), [&](uint64_t) { remote.require_uncancelled(); }));
      report.logical_bytes += op->size;
      ++report.files;
      mended.push_back(*op);
    } catch (const Error& error) {
      if (!error.is_damage() && error.code() != ENOENT) throw;
      report.failed.push_back({op->path, op->size, error.what()});
    }
  }
  const std::vector<FileRef> sent = uploader.finish();
  for (size_t i = 0; i < mended.size(); ++i) {
    mended[i].file = sent.at(uploads[i]);
    ++mended[i].revised;
  }
  lease.require_held();
  log.append(std::move(mended));
}

void write_back_mended(Store& store, Remote& remote) {
  const std::set<ObjectName> objects = remote.mended_in_reads();
  if (objects.empty()) return;
  Lease lease(remote, Lease::Purpose::push, kPushPatience);
  for (const auto& [kind, name] : objects) {
    try {
      lease.require_held();
      if (const std::string repair = remote.mend(kind, name); !repair.empty())
        store.note_repair(repair);
    } catch (const Error& error) {
      if (!error.is_damage() && error.code() != ENOENT) throw;
    }
  }
}

std::vector<std::string> hidden_damage(Remote& remote) {
  std::vector<std::string> problems = remote.damaged_parity();
  if (remote.has_damaged_marker())
    problems.push_back("the marker of " + remote.url() + " is damaged");
  for (const auto& [kind, name] : remote.mended_in_reads()) {
    problems.push_back(remote.url_of(kind, name) + " is damaged, and its parity can mend it");
  }
  return problems;
}

HealthReport repair_remote(Tree& tree, Remote& remote, const Progress& progress) {
  Repairer repairer(tree, remote);
  HealthReport report;
  const auto show = [&] { repairer.show(progress); };
  Remotes::of(tree).push_alone([&] { remote.watch([&] { report = repairer.run(); }, show); }, show);
  return report;
}

}  // namespace ckptfs::remote

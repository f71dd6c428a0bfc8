#include "remote/push.h"

#include <algorithm>

#include "remote/file_uploader.h"
#include "remote/lease.h"
#include "store/store.h"

namespace ckptfs::remote {
namespace {

// Longer than the lease of a collector that has died.
constexpr Time kPushPatience = 360 * kSecond;

class Pusher {
 public:
  Pusher(Tree& tree, Remote& remote, const PushOptions& options)
      : tree_(tree), store_(tree.store()), remote_(remote), options_(options) {}

  void show_progress() const {
    if (options_.progress) options_.progress(std::min(done_.load(), total_.load()), total_);
  }

  PushReport run() {
    const uint64_t sent_before = remote_.bytes_sent();
    // A mount must not take the empty folder under a disk that has gone away for its remote.
    remote_.connect(!options_.choose);
    Lease lease(remote_, Lease::Purpose::push, kPushPatience);
    catalog_ = remote_.refresh();
    Outgoing outgoing = survey_outgoing(tree_, remote_.id(), catalog_.get(), options_.top);
    if (options_.choose) options_.choose(outgoing.tags);
    report_.held = std::move(outgoing.held);
    for (const OutgoingTag& tag : outgoing.tags) total_ += tag.changed_bytes();

    UploadQueue queue(remote_);
    FileUploader uploader(store_, remote_, queue);
    if (!options_.choose) fetch_file_records(outgoing.tags, queue);
    std::set<std::string> left_behind;
    for (OutgoingTag& tag : outgoing.tags) {
      if (left_behind.contains(tag.named)) tag.hold_pointers(report_.held);
      if (!options_.choose) add_broken_files(tag, uploader);
      const bool is_uploaded = upload_files(tag, uploader);
      if (is_uploaded) queue.wait();
      if (is_uploaded && publish(tag, lease)) continue;
      if (tag.is_checkpoint) left_behind.insert(tag.path);
    }
    queue.wait();
    report_.conflicts = remote_.refresh()->conflicts_under(options_.top);
    report_.sent_bytes = remote_.bytes_sent() - sent_before;
    return report_;
  }

 private:
  // Side by side, into the cache, for add_broken_files() to find.
  void fetch_file_records(const std::vector<OutgoingTag>& tags, const UploadQueue& queue) {
    std::vector<Digest> files;
    for (const OutgoingTag& tag : tags) {
      for (const LocalEntry& local : tag.present) {
        for (const LiveEntry& live : catalog_->at(local.entry.path)) {
          if (live->has_data() && queue.has_file(live->file)) files.push_back(live->file);
        }
      }
    }
    remote_.cache_file_records(files);
  }

  void add_broken_files(OutgoingTag& tag, FileUploader& uploader) {
    std::erase_if(tag.present, [&](const LocalEntry& local) {
      remote_.require_uncancelled();
      const bool is_broken = std::ranges::any_of(catalog_->at(local.entry.path), [&](auto& live) {
        return live->has_data() && live->version == local.entry.version &&
               !uploader.is_whole(live->file);
      });
      if (is_broken) tag.changed.push_back(local);
      if (is_broken) total_ += local.entry.size;
      return is_broken;
    });
  }

  // False if the tag cannot be pushed.
  bool upload_files(OutgoingTag& tag, FileUploader& uploader) {
    // Master weights go before their casts.
    std::ranges::stable_sort(tag.changed, std::greater(),
                             [](const LocalEntry& local) { return local.entry.size; });
    for (LocalEntry& local : tag.changed) {
      if (!local.entry.has_data()) continue;
      std::string problem;
      if (local.reference) {
        local.entry.file = local.reference->file;
        if (!uploader.is_whole(local.entry.file)) {
          problem =
              fmt::format("its bytes are not here, but on {}; pull it first", local.reference->url);
        }
      } else if (const std::shared_ptr<Content> content = content_if_left(local.inode.content)) {
        problem = upload_content(*content, local.entry, uploader);
      } else {
        report_.held.push_back({tag.path, tag.changed_bytes(), "it has just changed"});
        return false;
      }
      if (problem.empty()) continue;
      report_.failed.push_back({local.entry.path, local.entry.size, problem});
      return false;
    }
    return true;
  }

  std::shared_ptr<Content> content_if_left(ContentId id) {
    try {
      return store_.contents.open(id);
    } catch (const Error& error) {
      if (error.code() != ENOENT) throw;
      return nullptr;
    }
  }

  // Returns what is wrong with the file, if anything.
  std::string upload_content(const Content& content, Entry& entry, FileUploader& uploader) {
    const auto manifest = content.manifest();
    if (!manifest) return "it is not packed yet";
    try {
      entry.file = uploader.upload(*manifest, [this](uint64_t bytes) {
        remote_.require_uncancelled();
        done_ += bytes;
      });
      return "";
    } catch (const Error& error) {
      if (!error.is_damage() && error.code() != EFBIG) throw;
      return error.what();
    }
  }

  // Nothing if putting back lost objects has mended the entries that are there.
  std::optional<Entry> entry_to_publish(const LocalEntry& local) const {
    Entry entry = local.entry;
    bool is_news = !catalog_->has(entry.path, entry.version);
    for (const LiveEntry& live : catalog_->at(entry.path)) {
      const bool is_same = live->version == entry.version;
      is_news = is_news || (is_same && live->file != entry.file);
      // Only a version that this store has had is overwritten. Any other stays, as a conflict.
      if (is_same || (local.agreement != nullptr && live->version == local.agreement->version)) {
        entry.replaces.push_back(live.record);
      }
    }
    return is_news ? std::optional(entry) : std::nullopt;
  }

  // Nothing if readers would refuse the record, which would also stop every collection.
  std::optional<Bytes> readable_bytes_of(const TagRecord& record, const OutgoingTag& tag) {
    try {
      Bytes bytes = record.serialize();
      TagRecord::parse(bytes);
      return bytes;
    } catch (const Error& error) {
      if (!error.is_damage() && error.code() != EFBIG) throw;
      report_.failed.push_back({tag.path, tag.changed_bytes(), error.what()});
      return std::nullopt;
    }
  }

  // False if the tag cannot be pushed.
  bool publish(const OutgoingTag& tag, Lease& lease) {
    TagRecord record{.tag = tag.path, .pushed = store_.os().now()};
    uint64_t files = 0;
    for (const LocalEntry& local : tag.changed) {
      if (auto entry = entry_to_publish(local)) record.entries.push_back(std::move(*entry));
      files += local.entry.kind != Entry::Kind::folder ? 1 : 0;
    }
    const std::lock_guard turn(Remotes::of(tree_).names_turn());
    if (!record.entries.empty()) {
      const std::optional<Bytes> bytes = readable_bytes_of(record, tag);
      if (!bytes) return false;
      lease.require_held();
      remote_.put(Shelf::tags, Digest::of(*bytes), *bytes);
      // Had the lease lapsed meanwhile, its data could be gone.
      lease.require_held();
    }
    note_agreements(tag);
    if (files > 0) report_.tags.push_back(tag.path);
    report_.files += files;
    report_.logical_bytes += tag.changed_bytes();
    return true;
  }

  void note_agreements(const OutgoingTag& tag) {
    std::vector<const LocalEntry*> news;
    for (const auto* entries : {&tag.changed, &tag.present}) {
      for (const LocalEntry& local : *entries) {
        if (local.is_as_agreed() && local.agreement->content == local.inode.content) continue;
        news.push_back(&local);
      }
    }
    if (news.empty() || store_.options.read_only) return;
    store_.index.write([&](Db& db) {
      for (const LocalEntry* local : news) {
        ledger::agree(db, remote_.id(), local->entry.path,
                      {local->entry.version, local->inode.content});
      }
    });
  }

  Tree& tree_;
  Store& store_;
  Remote& remote_;
  const PushOptions& options_;
  std::shared_ptr<const Catalog> catalog_;
  PushReport report_;
  std::atomic<uint64_t> done_ = 0;
  std::atomic<uint64_t> total_ = 0;
};

}  // namespace

PushReport push(Tree& tree, Remote& remote, const PushOptions& options) {
  if (!tree.resolve(options.top)) fail(ENOENT, "the store has no {}", options.top);
  try {
    if (!options.choose) tree.sync(options.progress);
  } catch (const Error& error) {
    // A file that cannot be packed is reported with its tag, and the others still go.
    if (error.code() == ECANCELED) throw;
  }
  Pusher pusher(tree, remote, options);
  std::unique_lock turn(Remotes::of(tree).push_turn(), std::defer_lock);
  while (!turn.try_lock()) {
    pusher.show_progress();
    remote.require_uncancelled();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  PushReport report;
  remote.watch([&] { report = pusher.run(); }, [&] { pusher.show_progress(); });
  return report;
}

}  // namespace ckptfs::remote

#include "remote/sync/push.h"

#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "base/subpath.h"
#include "base/text.h"
#include "checkpoint/names.h"
#include "remote/lease.h"
#include "remote/read/reference.h"
#include "remote/sync/file_uploader.h"

namespace ckptfs::remote {
namespace {

// Smaller tags share an object of the log, and so a round trip.
constexpr uint64_t kBytesWorthPublishing = 8 * kMiB;
constexpr size_t kMostChangesAtOnce = 20'000;
// Files of a tag that were begun within this time of an unfinished one belong to its save.
constexpr Time kOneSave = 10 * kSecond;

// An operation with the bytes that it is to carry, which hold still whatever writers do.
struct Parcel {
  const Outgoing* change = nullptr;
  Operation op;
  FrozenFile file;
  std::optional<size_t> upload;  // its number with the uploader
};

struct Shipment {
  const OutgoingTag* tag = nullptr;
  std::vector<Parcel> parcels;
};

// Nothing if the version has been dropped meanwhile.
std::optional<FrozenFile> freeze_version(Store& store, const FeedEntry& entry) {
  // An overwrite moves the version to an inode in the history.
  for (Ino ino = entry.ino;;) {
    try {
      FrozenFile file = store.freeze(ino);
      const std::optional<FeedEntry> now = store.read().feed_entry(entry.key);
      if (!now) return std::nullopt;
      if (now->ino == ino) return file;
      ino = now->ino;
    } catch (const Error& error) {
      if (error.code() != ENOENT) throw;
      return std::nullopt;
    }
  }
}

bool is_unfinished(const Parcel& parcel) {
  // Other files may well be empty, or be given a length that they never fill.
  if (parcel.op.size == 0 || parcel.op.flaw == Flaw::unwritten) {
    return checkpoint::must_have_bytes(base_name(parcel.change->path)) ||
           parcel.op.flaw == Flaw::interrupted;
  }
  return parcel.op.flaw != Flaw::none;
}

// An unfinished overwrite, and the rest of its save, leave the finished version in place.
void mark_yielding(Shipment& shipment) {
  Time broken_until = 0;
  for (Parcel& parcel : shipment.parcels) {
    const FeedEntry& entry = parcel.change->unsent->entry;
    if (parcel.op.kind != Operation::Kind::file) continue;
    parcel.op.yields = is_unfinished(parcel) && entry.start != FeedEntry::Start::appended &&
                       !checkpoint::is_log_path(parcel.change->path);
    if (parcel.op.yields && parcel.change->is_state() &&
        entry.start == FeedEntry::Start::overwritten) {
      broken_until = std::max(broken_until, entry.saved + kOneSave);
    }
  }
  for (Parcel& parcel : shipment.parcels) {
    const Operation* sent = parcel.change->unsent->sent;
    const bool is_shown = sent != nullptr && !sent->yields;
    if (parcel.op.kind == Operation::Kind::file && parcel.op.time <= broken_until)
      parcel.op.yields = true;
    if (is_shown) parcel.op.yields = false;
  }
}

class Sender {
 public:
  Sender(Tree& tree, Remote& remote, Log& log, const Merged& merged, const SendOptions& options)
      : tree_(tree),
        store_(tree.store()),
        remote_(remote),
        log_(log),
        merged_(merged),
        options_(options) {}

  PushReport run(std::vector<OutgoingTag> tags) {
    const uint64_t sent_before = remote_.bytes_sent();
    const Time start = store_.now();
    std::stable_partition(tags.begin(), tags.end(), [](const OutgoingTag& tag) {
      return tag.kind != OutgoingTag::Kind::pointer && !tag.is_removal();
    });
    for (const OutgoingTag& tag : options_.later) left_.push_back(&tag);
    // Before any wait for the network, during which a trainer may rotate them away.
    std::deque<Shipment> shipments;
    for (const OutgoingTag& tag : tags) freeze(tag, shipments);
    for (; !shipments.empty(); shipments.pop_front()) {
      Shipment& shipment = shipments.front();
      const bool is_late =
          options_.time_for_saves && store_.now() - start > *options_.time_for_saves;
      if (is_late && !done_.empty() && shipment.tag->has_live_state()) {
        left_.push_back(shipment.tag);
      } else if (const std::string reason = why_waiting(*shipment.tag, left_, done_);
                 !reason.empty()) {
        leave(*shipment.tag, shipment.tag->path, options_.time_for_saves ? "" : reason);
      } else if (upload(shipment)) {
        add_to_batch(std::move(shipment));
      }
    }
    publish();
    if (lease_) log_.compact();
    report_.sent_bytes = remote_.bytes_sent() - sent_before;
    return report_;
  }

 private:
  void leave(const OutgoingTag& tag, const std::string& path, const std::string& reason) {
    left_.push_back(&tag);
    if (!reason.empty()) report_.failed.push_back({path, tag.bytes(), reason});
  }

  void freeze(const OutgoingTag& tag, std::deque<Shipment>& shipments) {
    Shipment shipment{&tag};
    for (const Outgoing& change : tag.changes) {
      Parcel& parcel = shipment.parcels.emplace_back(Parcel{&change, change.op()});
      if (parcel.op.kind != Operation::Kind::file) continue;
      std::optional<FrozenFile> file = freeze_version(store_, change.unsent->entry);
      if (!file && change.is_live)
        return leave(tag, tag.path, "");  // What replaced it goes next time.
      if (!file) shipment.parcels.pop_back();
      if (file) parcel.file = std::move(*file);
    }
    shipments.push_back(std::move(shipment));
  }

  // The lease is taken only when there is something to write.
  FileUploader& uploader() {
    if (uploader_) return *uploader_;
    remote_.connect(false);
    lease_.emplace(remote_, Lease::Purpose::push, kPushPatience);
    log_.upgrade();
    return uploader_.emplace(store_, remote_, log_.refresh());
  }

  // False if the tag stays behind, or the remote has all of it.
  bool upload(Shipment& shipment) {
    std::string path = shipment.tag->path;
    try {
      pack(shipment);
      for (Parcel& parcel : shipment.parcels) describe(parcel);
      mark_yielding(shipment);
      std::erase_if(shipment.parcels, [&](const Parcel& parcel) { return is_as_sent(parcel); });
      // Master weights go before their casts.
      std::ranges::stable_sort(shipment.parcels, std::greater(),
                               [](const Parcel& one) { return one.op.size; });
      for (const Parcel& parcel : shipment.parcels) parcel.op.require_valid();
    } catch (const Error& error) {
      if (error.code() == ECANCELED) throw;
      leave(*shipment.tag, path, error.what());
      return false;
    }
    if (shipment.parcels.empty()) return false;
    uploader();
    try {
      for (Parcel& parcel : shipment.parcels) {
        path = parcel.change->path;
        if (parcel.op.has_data()) send_bytes(parcel);
      }
      uploader_->end_tag();
      return true;
    } catch (const Error& error) {
      const std::set<int> own_trouble{EBADMSG, EFBIG, ENODATA};
      if (!own_trouble.contains(error.code())) throw;
      leave(*shipment.tag, path, error.what());
      return false;
    }
  }

  void pack(const Shipment& shipment) {
    std::vector<ContentId> contents;
    contents.reserve(shipment.parcels.size());
    for (const Parcel& parcel : shipment.parcels) {
      const Operation* sent = parcel.change->unsent->sent;
      const Inode& inode = parcel.file.inode;
      const bool is_idle = parcel.file.is_open && sent != nullptr && sent->size == inode.size &&
                           sent->mtime == inode.mtime && sent->saved == parcel.op.saved;
      if (!is_idle) contents.push_back(inode.content);
    }
    store_.pack(contents, [&](uint64_t, uint64_t) { remote_.require_uncancelled(); });
  }

  void describe(Parcel& parcel) const {
    if (parcel.op.kind != Operation::Kind::file) return;
    parcel.op.size = parcel.file.inode.size;
    parcel.op.mtime = parcel.file.inode.mtime;
    parcel.op.flaw = parcel.file.is_open ? Flaw::writing
                     : parcel.file.view  ? parcel.file.view->flaw()
                                         : Flaw::none;
    // Only the node that has a file open knows when it is closed.
    const Operation* sent = parcel.change->unsent->sent;
    if (sent != nullptr && parcel.change->unsent->entry.source == merged_.remote)
      parcel.op.flaw = sent->flaw;
  }

  bool is_as_sent(const Parcel& parcel) const {
    const Operation* sent = parcel.change->unsent->sent;
    if (sent == nullptr || parcel.op.file != sent->file) return false;
    Operation same = parcel.op;
    same.revised = sent->revised;
    same.writer = sent->writer;
    return same == *sent;
  }

  void send_bytes(Parcel& parcel) {
    Operation& op = parcel.op;
    const Operation* sent = parcel.change->unsent->sent;
    const bool has_same_bytes = sent != nullptr && sent->saved == op.saved &&
                                sent->size == op.size &&
                                (sent->flaw != Flaw::writing || sent->mtime == op.mtime);
    if (has_same_bytes && uploader_->may_name(op.file)) return;
    op.digest = {};
    if (const auto reference = Reference::of(store_.read(), parcel.file.inode.content)) {
      op.file = reference->file;
      if (uploader_->may_name(op.file)) return;
      fail(ENODATA, "its bytes are not here, but on {}; pull it first", reference->url);
    }
    if (!parcel.file.view->manifest()) fail(ENODATA, "it is not packed yet");
    const Heartbeat heartbeat = [&](uint64_t bytes) {
      remote_.require_uncancelled();
      options_.heartbeat(bytes);
    };
    // Reading it also shows that what is sent can be decoded. A growing log is spared that.
    if (op.flaw != Flaw::writing) op.digest = digest_of_bytes(*parcel.file.view, heartbeat);
    parcel.upload = uploader_->add(*parcel.file.view, heartbeat);
  }

  void add_to_batch(Shipment shipment) {
    done_.push_back(shipment.tag);
    batch_bytes_ += shipment.tag->bytes();
    batch_changes_ += shipment.parcels.size();
    batch_.push_back(std::move(shipment));
    if (batch_bytes_ >= kBytesWorthPublishing || batch_changes_ >= kMostChangesAtOnce) publish();
  }

  void publish() {
    if (batch_.empty()) return;
    const std::vector<FileRef> files = uploader_->finish();
    std::vector<Operation> operations;
    std::vector<OutgoingTag> tags;
    for (Shipment& shipment : batch_) {
      tags.push_back(*shipment.tag);
      for (Parcel& parcel : shipment.parcels) {
        if (parcel.upload) parcel.op.file = files.at(*parcel.upload);
        if (published_.insert(parcel.op.key).second) operations.push_back(parcel.op);
      }
    }
    for (const Outgoing& change : prerequisites_of(merged_, tags)) {
      if (published_.insert(change.op().key).second) operations.push_back(change.op());
    }
    lease_->require_held();
    log_.append(operations);
    // Had the lease lapsed meanwhile, the data could be gone.
    lease_->require_held();
    note_sent(operations);
    for (const Shipment& shipment : std::exchange(batch_, {})) count(shipment);
    batch_bytes_ = batch_changes_ = 0;
  }

  void note_sent(const std::vector<Operation>& operations) {
    if (store_.options().read_only) return;
    tree_.edit([&](TreeEdit& edit) {
      for (const Operation& op : operations) edit.set_holder(op.key, merged_.remote);
    });
    const auto is_waiting = [&](const Merged::Unsent& one) {
      return !one.op.is_put() && !published_.contains(one.op.key);
    };
    const auto waiting = std::ranges::find_if(merged_.unsent, is_waiting);
    remember(tree_, {merged_.remote, merged_.url,
                     waiting == merged_.unsent.end() ? merged_.until : waiting->op.time - 1});
  }

  void count(const Shipment& shipment) {
    const uint64_t before = report_.files;
    for (const Parcel& parcel : shipment.parcels) {
      const Operation& op = parcel.op;
      report_.name_changes += op.is_put() ? 0 : 1;
      if (!op.is_put() || op.kind == Operation::Kind::folder) continue;
      ++report_.files;
      report_.logical_bytes += op.size;
      if (op.flaw != Flaw::none) {
        report_.unfinished.push_back(
            {parcel.change->path, op.size, fmt::format("it {}", ckptfs::describe(op.flaw))});
      }
      if (!parcel.change->is_live &&
          merged_.folder->fate_of(op.key).state == SharedFolder::State::removed) {
        report_.remarks.push_back(
            fmt::format("{} went to the remote's history: another node has deleted it since",
                        parcel.change->path));
      }
    }
    const std::string_view path = shipment.tag->kind == OutgoingTag::Kind::folder
                                      ? shipment.tag->path
                                      : parent_path(shipment.tag->path);
    if (report_.files > before && named_.emplace(path).second) report_.tags.emplace_back(path);
  }

  Tree& tree_;
  Store& store_;
  Remote& remote_;
  Log& log_;
  const Merged& merged_;
  const SendOptions& options_;
  std::optional<Lease> lease_;
  std::optional<FileUploader> uploader_;
  std::vector<const OutgoingTag*> left_;
  std::vector<const OutgoingTag*> done_;
  std::vector<Shipment> batch_;
  uint64_t batch_bytes_ = 0;
  size_t batch_changes_ = 0;
  std::set<uint64_t> published_;
  std::set<std::string> named_;
  PushReport report_;
};

}  // namespace

PushReport send_tags(Tree& tree, Remote& remote, Log& log, const Merged& merged,
                     std::vector<OutgoingTag> tags, const SendOptions& options) {
  return Sender(tree, remote, log, merged, options).run(std::move(tags));
}

std::string clock_remark(const Remote& remote, const Catalog& catalog, Time now) {
  constexpr const char* kAdvice =
      "changes by different nodes are ordered by their clocks, so set the time";
  if (const Time skew = remote.clock_skew; std::abs(skew) > kGrossClockSkew) {
    return fmt::format("this machine's clock is {} s {} that of {}; {}", std::abs(skew) / kSecond,
                       skew > 0 ? "ahead of" : "behind", remote.url(), kAdvice);
  }
  if (catalog.newest() - now <= kGrossClockSkew) return "";
  return fmt::format("{} has changes from a node whose clock is {} s ahead of this one; {}",
                     remote.url(), (catalog.newest() - now) / kSecond, kAdvice);
}

}  // namespace ckptfs::remote

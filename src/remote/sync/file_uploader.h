#pragma once

#include "base/recent_values.h"
#include "remote/records/catalog.h"
#include "remote/sync/upload_queue.h"
#include "store/store.h"

namespace ckptfs::remote {

// Large enough to hide a request's latency, and small enough to send again after a failure.
inline constexpr uint64_t kDataObjectTarget = 16 * kMiB;

// What tells one file's bytes from another's, however either is cut into blocks.
Digest digest_of_bytes(const FileView& file, const Heartbeat& heartbeat);

// Remembers where the remote has the blocks of `own`, which has the bytes of its record `file`.
void note_local_copy(Store& store, Remote& remote, const FileRef& file, const Manifest& own);

// Sends packed files as they are coded, without the blocks that the remote has. Small files share
// objects. For one thread, which must have held a push's lease since before `catalog` was listed.
// It borrows the store and the remote.
class FileUploader {
 public:
  FileUploader(Store& store, Remote& remote, std::shared_ptr<const Catalog> catalog);

  // Whether an operation may name this record: collection cannot have taken it or its data.
  bool may_name(const FileRef& file) const { return catalog_->names(file) || sent_.contains(file); }
  // Queues a packed file's data, and returns its position in the next result of finish(). A damage
  // error means that the store's own copy is damaged.
  size_t add(const FileView& file, const Heartbeat& heartbeat);
  // Lets the files so far be collected apart from the next ones, unless they are tiny.
  void end_tag() { close(current_); }
  // Sends the files' records, and returns once the remote has everything.
  std::vector<FileRef> finish();

 private:
  class RecordBuilder;

  // An object that is being filled. Records call it by a stand-in until it has its name.
  struct OpenObject {
    Digest stand_in;
    Bytes bytes;
    bool is_used = false;
  };
  struct Draft {
    FileRecord record;
    std::map<BlockId, BlockId> node_by_block;
  };

  void close(OpenObject& object);
  // Null unless the record can be built on.
  std::shared_ptr<const FileRecord> known_record(const FileRef& file);

  Store& store_;
  Remote& remote_;
  const std::shared_ptr<const Catalog> catalog_;
  UploadQueue queue_;
  RecentValues<FileRef, FileRecord> records_;
  std::set<FileRef> sent_;
  std::set<FileRef> unusable_;
  std::map<Digest, bool> is_there_;  // the data objects that have been asked after or sent
  OpenObject tiny_;
  OpenObject current_;
  OpenObject moments_;
  uint64_t stand_ins_ = 0;
  std::map<Digest, DataObject> closed_;  // by stand-in
  std::vector<Draft> drafts_;
  std::unordered_map<BlockId, size_t> draft_with_block_;
};

}  // namespace ckptfs::remote

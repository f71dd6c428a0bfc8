#pragma once

#include "base/recent_values.h"
#include "remote/upload_queue.h"
#include "store/core.h"

namespace ckptfs::remote {

// Sends packed files as they are coded, without the blocks that the remote has. For one thread. It
// borrows all that it is given.
class FileUploader {
 public:
  FileUploader(Core& core, Remote& remote, UploadQueue& queue);

  // Whether the record and all the data that it names are there.
  bool is_whole(const Digest& file);
  // Queues the file's data and its record, and returns that record's name. A damage error means
  // that the store's own copy is damaged.
  Digest upload(const Manifest& manifest, const Heartbeat& heartbeat);

 private:
  class RecordBuilder;

  // Null if the remote has lost it.
  std::shared_ptr<const FileRecord> known_record(const Digest& file);

  Core& core_;
  Remote& remote_;
  UploadQueue& queue_;
  RecentValues<Digest, FileRecord> records_;
};

}  // namespace ckptfs::remote

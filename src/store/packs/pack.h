#pragma once

#include <atomic>
#include <set>

#include "base/mutex.h"
#include "store/blocks/block.h"
#include "store/core/folder.h"

namespace ckptfs {

// Writes one pack file: a header, payloads, and a table that describes them. append() is
// thread-safe; finish() must follow the last one.
class PackWriter {
 public:
  PackWriter(const StoreFolder& folder, PackId id);

  PackId id() const { return id_; }
  uint64_t size() const { return end_; }
  // After finish().
  uint64_t abandoned_bytes() const { return abandoned_bytes_; }

  // Writes the payload, reads it back, and returns `record` with its place filled in.
  BlockRecord append(BlockRecord record, ByteView payload);
  // Adds the table and the parity, and makes both files durable. Payloads that are not among
  // `kept_offsets` are marked as abandoned, so that no rebuilt index takes them up.
  void finish(const std::set<uint64_t>& kept_offsets);

 private:
  const StoreFolder& folder_;
  const PackId id_;
  const std::unique_ptr<File> file_;
  std::atomic<uint64_t> end_;
  uint64_t abandoned_bytes_ = 0;
  Mutex mutex_;
  std::vector<BlockRecord> records_ GUARDED_BY(mutex_);
};

struct PackTable {
  uint64_t store_id = 0;
  PackId id = 0;
  std::vector<BlockRecord> records;  // in file order; an abandoned one has a size of 0
};

// Throws a damage error unless the header and the table are sound. Payloads are not checked.
PackTable read_pack_table(const ByteSource& pack);

}  // namespace ckptfs

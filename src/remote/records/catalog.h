#pragma once

#include <memory>
#include <set>

#include "remote/records/shared_folder.h"

namespace ckptfs::remote {

// A remote's log at one moment. Immutable.
class Catalog {
 public:
  using Records = std::map<Digest, std::shared_ptr<const LogRecord>>;

  // `records` may include some that others replace.
  Catalog(Records records, std::vector<std::string> damage);

  const Records& records() const { return records_; }
  bool is_replaced(const Digest& record) const { return replaced_.contains(record); }
  // What is wrong with the records that could not be used.
  const std::vector<std::string>& damage() const { return damage_; }
  // The last revision of each, by key.
  const std::unordered_map<uint64_t, const Operation*>& operations() const { return operations_; }
  const Operation* find(uint64_t key) const;
  // Whether an operation names this record, which keeps it and its data from being collected.
  bool names(const FileRef& file) const { return files_.contains(file); }
  const SharedFolder& folder() const { return *folder_; }
  // The latest time in any operation.
  Time newest() const { return newest_; }

 private:
  Records records_;
  std::vector<std::string> damage_;
  std::set<Digest> replaced_;
  std::unordered_map<uint64_t, const Operation*> operations_;
  std::set<FileRef> files_;
  Time newest_ = 0;
  std::optional<SharedFolder> folder_;
};

}  // namespace ckptfs::remote

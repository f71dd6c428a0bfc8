#pragma once

#include "remote/ledger.h"
#include "remote/remotes.h"

namespace ckptfs::remote {

// A folder, file or link of the store, in a remote's terms.
struct LocalEntry {
  Entry entry;  // without `replaces` and `file`; its version counts only without an obstacle
  Inode inode;
  std::optional<Reference> reference;  // if its bytes are only on a remote
  std::string obstacle;                // why it cannot be pushed as it is, such as "is empty"
  bool is_staged = false;              // that obstacle will pass
  const ledger::Agreement* agreement = nullptr;

  bool has_version(const Digest& version) const {
    return obstacle.empty() && entry.version == version;
  }
  bool is_as_agreed() const { return agreement != nullptr && has_version(agreement->version); }
};

// The result points into `agreements`. It reads only the index.
LocalEntry describe_local(Db& db, const std::string& path, const Inode& inode,
                          const ledger::Agreements& agreements);

}  // namespace ckptfs::remote

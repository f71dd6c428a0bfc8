#pragma once

#include "remote/records/operation.h"
#include "store/index_view.h"

namespace ckptfs::remote {

// What a store keeps of a file that is only on a remote. It holds no secret.
struct Reference {
  std::string url;
  FileRef file;
  uint64_t size = 0;

  Bytes serialize() const;
  static Reference parse(ByteView bytes);
  // Nothing unless the content is remote.
  static std::optional<Reference> of(const IndexView& index, ContentId content);
};

// A remote file's flaw, for a reader. What is open elsewhere may never be finished.
inline Flaw flaw_for_reader(const Operation& op) {
  return op.flaw == Flaw::writing ? Flaw::interrupted : op.flaw;
}

}  // namespace ckptfs::remote

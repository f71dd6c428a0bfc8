#pragma once

#include "store/file_view.h"

namespace ckptfs {

// Reads the contents whose bytes a store does not hold, but knows where to fetch. Thread-safe.
class RemoteFiles {
 public:
  virtual ~RemoteFiles() = default;

  // `reference` means nothing to the store. This and the view throw EREMOTEIO while the remote
  // cannot be reached, and a damage error for what it has lost.
  virtual std::shared_ptr<const FileView> open(ByteView reference) = 0;
};

}  // namespace ckptfs

#pragma once

#include "store/blocks/block.h"
#include "store/file_view.h"
#include "store/inode.h"

namespace ckptfs {

// Something that has left a remote's listing, and that the remote still keeps.
struct PastFile {
  std::string path;  // from the tree's root
  Inode inode;       // only its mode, size, mtime and target are set
  Time retired = 0;
  Flaw flaw = Flaw::none;
  Bytes reference;  // for open(); empty unless it is a file with bytes
};

// Reads the contents whose bytes a store does not hold, but knows where to fetch. Thread-safe.
class RemoteFiles {
 public:
  virtual ~RemoteFiles() = default;

  // `reference` means nothing to the store. This and the view throw EREMOTEIO while the remote
  // cannot be reached, and a damage error for what it has lost.
  virtual std::shared_ptr<const FileView> open(ByteView reference) = 0;
  // Whether its views know their flaws, which are otherwise recorded with each content.
  virtual bool finds_flaws() const { return false; }
  // The bytes of one of the store's blocks, from any remote that it has met; or an empty buffer.
  virtual Buffer fetch_block(const BlockRecord& /*block*/) { return {}; }
  // Gives up that much of what it keeps on the store's disk, or all of it.
  virtual void shrink_cache(uint64_t /*bytes*/) {}
  // The store has packed these bytes as `manifest`, so later pushes can build on them. It may ask
  // the remote.
  virtual void note_local_copy(ByteView /*reference*/, const Manifest& /*manifest*/) {}

  // These two concern the remote that a mount shows, as last listed, and make no request.
  // The names in a folder under which something deleted or overwritten is kept.
  virtual std::vector<std::string> past_names(const std::string& /*folder*/) { return {}; }
  // The last thing that left `path`; for a folder, then all that was removed together with it,
  // each folder before what it holds.
  virtual std::vector<PastFile> past_files(const std::string& /*path*/) { return {}; }
};

}  // namespace ckptfs

#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "store/blocks/manifest.h"
#include "store/feed.h"
#include "store/file_view.h"
#include "store/inode.h"

namespace ckptfs {

class Db;

// What used to be at a path. It keeps its inode alive.
struct HistoryEntry {
  uint64_t id = 0;
  std::string path;
  Ino ino = 0;
  Time retired = 0;      // when it left the path
  bool deleted = false;  // rather than overwritten
  Time trashed = 0;      // when its time in the trash began; 0 while it is a kept version
  bool held = false;     // nothing may drop it until its weights have been kept
};

// A content as the index last recorded it.
struct ContentInfo {
  enum class State : uint8_t { staged, packed, remote };

  State state = State::packed;
  Flaw flaw = Flaw::none;     // final only once it is packed
  ContentId predecessor = 0;  // the file that most of it was coded against
  Bytes reference;            // for RemoteFiles::open()
};

// Where a remote has the bytes of a block. It is a hint, never proof.
struct RemoteBlock {
  BlockId block = 0;
  uint64_t hash = 0;   // of the bytes that the remote has
  Bytes file;          // where a file record lies
  uint64_t node = 0;   // in that record
  uint64_t place = 0;  // tells the node's payload from any other on the remote
};

// The store's index at one moment. For one thread; hold it briefly, and never across a fetch.
class IndexView {
 public:
  explicit IndexView(Db& db, std::shared_ptr<void> snapshot = nullptr)
      : db_(db), snapshot_(std::move(snapshot)) {}

  // Sizes are as last recorded: a file that is being written may have grown since.
  std::optional<Inode> find(Ino ino) const;
  // Throws ENOENT.
  Inode get(Ino ino) const;
  std::optional<Inode> lookup(Ino directory, std::string_view name) const;
  // From the root, following no links.
  std::optional<Inode> resolve(std::string_view path) const;
  std::vector<DirectoryEntry> list(Ino directory) const;
  bool is_empty(Ino directory) const;
  // The folder of the inode's first name; 0 for the root and for an inode with no name.
  Ino parent_of(Ino ino) const;
  // Whether `ino` is `directory` or lies below it.
  bool is_within(Ino ino, Ino directory) const;
  // The inode's first path from the root, or nothing if it has no name.
  std::optional<std::string> path_of(Ino ino) const;
  std::vector<std::string> paths_of(Ino ino) const;
  // Visits all that lies below `directory`, each folder before what it holds, with relative paths.
  void walk(Ino directory,
            const std::function<void(const std::string&, const Inode&)>& visit) const;
  // Throws EROFS if the inode is part of a snapshot.
  void require_thawed(Ino ino) const;
  std::optional<std::string> xattr(Ino ino, std::string_view name) const;
  std::vector<std::string> xattr_names(Ino ino) const;

  // Oldest first.
  std::vector<HistoryEntry> history_at(std::string_view path) const;
  // By path, then oldest first.
  std::vector<HistoryEntry> history_below(std::string_view directory) const;
  // Oldest first.
  std::vector<HistoryEntry> held_history() const;
  std::vector<std::string> former_paths_of(Ino ino) const;

  // Nothing for 0, and for a content that has been collected.
  std::optional<ContentInfo> content(ContentId id) const;
  // The inodes with this content, those that have a name first.
  std::vector<Ino> holders_of(ContentId id) const;
  // The path that a content has now, or else the last that it had.
  std::optional<std::string> path_of_content(ContentId id) const;
  // Nothing until its blocks have been coded.
  std::optional<Manifest> manifest(ContentId id) const;
  // These throw a damage error if a block is missing.
  BlockRecord block(BlockId id) const;
  Chain chain(BlockId id) const;
  bool has_block_with(uint64_t hash) const;

  // These lists are in order of time.
  std::vector<FeedEntry> feed(Time after) const;
  std::vector<FeedEntry> puts_of(Ino ino) const;
  std::optional<FeedEntry> feed_entry(uint64_t key) const;
  std::optional<FeedEntry> last_rename_to(std::string_view path) const;
  std::vector<KnownRemote> known_remotes() const;

  // `remote` is a number that stands for a remote's URL.
  std::optional<RemoteBlock> remote_block(uint64_t remote, BlockId block) const;
  // The block with the bytes of `node`, whose payload the remote has at `place`; or 0.
  BlockId block_at(uint64_t remote, uint64_t place, const BlockRecord& node) const;

 protected:
  Db& db_;

 private:
  std::shared_ptr<void> snapshot_;
};

}  // namespace ckptfs

#pragma once

#include "base/thread_pool.h"
#include "store/health.h"
#include "store/index_view.h"
#include "store/options.h"
#include "store/status.h"

namespace ckptfs {

class OpenFile;
class Transaction;

// A file's bytes at one moment, which no writer changes any more.
struct FrozenFile {
  Inode inode;                           // its content is that of the view
  std::shared_ptr<const FileView> view;  // null if it is empty
  bool is_open = false;                  // a writer was still at work on it
};

// An open store, recovered from any crash, with its background work running. This is all that the
// rest of the program sees of it. Thread-safe.
class Store {
 public:
  // While one lives, the files under `first` take the files under `second` as their bases.
  using BasePreference = std::shared_ptr<const std::pair<Ino, Ino>>;

  // Throws EBUSY when another process owns the store, and ENOENT when there is none and
  // `options.create` is off.
  Store(const std::string& path, const StoreOptions& options);
  // Makes closed files durable, but leaves their packing to the next owner.
  ~Store();

  // Whether opening it for writing would bring it to a format that earlier releases refuse.
  static bool is_outdated(const std::string& path);

  const std::string& path() const;
  // Random, and tells this store from others.
  uint64_t id() const;
  const StoreOptions& options() const;
  const Retention& retention() const;
  Time now() const { return options().os->now(); }

  IndexView read();
  // `change` may be run several times, each after the try before has been undone.
  void write(const std::function<void(Transaction&)>& change);

  // These are up to date for files that are being written. While an inode is retained or open, it
  // outlives its last name.
  std::optional<Inode> lookup(Ino directory, std::string_view name, bool retain);
  Inode attributes(Ino ino);
  void retain(Ino ino);
  void release(Ino ino, uint64_t references);
  std::shared_ptr<OpenFile> open(Ino ino);
  // Whether the file is open for writing. It may be called inside a transaction.
  bool has_writer(Ino ino);
  // The same, or it is lent to the kernel. Its content may then not be replaced.
  bool is_held(Ino ino);
  FrozenFile freeze(Ino ino);
  // Why staging files cannot be lent to the kernel, or "". `accept` is shown the descriptor of one,
  // and says why the kernel refuses it, or "".
  std::string obstacle_to_loans(const std::function<std::string(int)>& accept);
  // Finishes the lent files whose last writer has gone, rather than a moment later.
  void settle_loans();
  // Throws ENOENT if the content has been collected.
  std::shared_ptr<const FileView> view(ContentId id);

  // A block as it is coded, and its bytes. Both are checked, and ask no remote.
  Buffer payload(const BlockRecord& block);
  Buffer decode(BlockId id);
  // It does nothing in a store that is open read-only.
  void note_remote_blocks(uint64_t remote, const std::vector<RemoteBlock>& blocks);

  // Before a name is added. On a full disk it makes room, or throws ENOSPC.
  void admit_name();
  // Makes every change of names so far survive power loss.
  void sync_names();
  // Returns once every closed file is packed and durable, or throws what prevents it.
  void sync(const Progress& progress);
  // The same for these contents alone: no other file is waited for, or can make it fail.
  void pack(const std::vector<ContentId>& contents, const Progress& progress);
  [[nodiscard]] BasePreference prefer_base(Ino target, Ino base);
  // Frees all that nothing needs; with `drop_history`, the trash and old versions too.
  void collect(bool drop_history, const Progress& progress);
  // Reads every stored byte from disk and decodes every block. Packing and collection wait
  // meanwhile. With `repair`, it mends all that it can, and reports what is left. `fetch` stands in
  // for the remotes that the store has met.
  HealthReport verify(bool repair, const Progress& progress, const FetchBlock& fetch = {});
  // Mends the packs that are missing or that reads have found damaged, and says what it did.
  std::vector<std::string> mend_known_damage(const FetchBlock& fetch, const Heartbeat& heartbeat);
  // For the list in status().
  void note_repair(const std::string& text);
  Status status();
  // What these contents take on the disk, without the blocks that other files have too.
  uint64_t bytes_needed_only_by(const std::vector<ContentId>& contents);
  // Without the reserve.
  DiskSpace space() const;

  // Threads of low priority, for long work on tensors.
  ThreadPool& workers();
  // How far ahead of a reader it is worth decoding.
  uint64_t prefetch_reach() const;
  // An empty file on the store's disk, which has no name and goes when it is closed.
  std::unique_ptr<File> scratch_file();
  // Null without StoreOptions::make_remote_files.
  RemoteFiles* remote_files();

  // Defined in the store's private headers, and so of no use outside it.
  struct Parts;
  Parts& parts() { return *parts_; }

 private:
  std::unique_ptr<Parts> parts_;
};

}  // namespace ckptfs

#include "remote/sync/evict.h"

#include <sys/stat.h>

#include "base/text.h"
#include "remote/log.h"
#include "remote/read/reference.h"
#include "remote/read/remote_reader.h"
#include "remote/sync/file_uploader.h"
#include "vfs/paths.h"

namespace ckptfs::remote {
namespace {

const Operation* version_on_remote(const IndexView& index, const Merged& merged,
                                   const Inode& inode) {
  for (const FeedEntry& entry : index.puts_of(inode.ino)) {
    const Operation* op = merged.catalog->find(entry.key);
    const bool is_same = op != nullptr && op->size == inode.size && op->saved >= entry.saved &&
                         op->flaw != Flaw::writing;
    // A version in the remote's history may be collected at any time.
    if (is_same && merged.folder->fate_of(op->key).state == SharedFolder::State::live) return op;
  }
  return nullptr;
}

// This is about to be the only copy, so it is read in full, from the remote alone.
void require_sound(Store& store, Remote& remote, const Operation& op, const Inode& inode,
                   const Heartbeat& heartbeat) {
  RemoteReader reader(store, remote, RemoteReader::Sources::remote_only);
  const Digest expected = op.digest != Digest()
                              ? op.digest
                              : digest_of_bytes(*store.view(inode.content), [](uint64_t) {});
  if (digest_of_bytes(*reader.open(op.file, op.size), heartbeat) != expected)
    fail_damaged("the remote has other bytes");
}

}  // namespace

EvictReport evict(Tree& tree, Remote& remote, const std::string& top, const Progress& progress) {
  Store& store = tree.store();
  if (store.options().read_only) fail(EROFS, "the store is open read-only");
  const Inode root = find_path(tree, top);
  remote.connect(false);
  const Merged merged(store, id_of(store, remote), remote.url(), Log(remote).refresh());
  std::map<std::string, Inode> files;
  uint64_t total = 0;
  {
    const IndexView index = store.read();
    const auto add = [&](const std::string& path, const Inode& inode) {
      if (inode.content == 0 || Reference::of(index, inode.content)) return;
      files.emplace(join_path(top, path), inode);
      total += inode.size;
    };
    add("", index.get(root.ino));
    index.walk(root.ino, add);
  }
  EvictReport report;
  uint64_t done = 0;
  for (const auto& file : files) {
    const Inode& inode = file.second;
    try {
      const Operation* op = version_on_remote(store.read(), merged, inode);
      if (op == nullptr) fail(EAGAIN, "it has not been pushed as it is now");
      require_sound(store, remote, *op, inode, [&](uint64_t bytes) {
        if (progress) progress(done += bytes, total);
      });
      store.pack({inode.content}, {});
      tree.edit([&](TreeEdit& edit) {
        const Inode now = edit.get(inode.ino);
        if (Reference::of(edit, now.content)) return;  // through another of its names
        if (now.content != inode.content || store.is_held(inode.ino) ||
            version_on_remote(edit, merged, now) != op) {
          fail(EAGAIN, "it has just changed");
        }
        edit.set_content(inode.ino, edit.add_remote_content(
                                        op->size, op->flaw,
                                        Reference{merged.url, op->file, op->size}.serialize()));
        edit.set_holder(op->key, merged.remote);
      });
      ++report.files;
      report.logical_bytes += inode.size;
    } catch (const Error& error) {
      if (!error.is_damage() && error.code() != EAGAIN && error.code() != ENOENT) throw;
      report.kept.push_back({file.first, inode.size, error.what()});
    }
  }
  remember(tree, {merged.remote, merged.url});
  return report;
}

}  // namespace ckptfs::remote

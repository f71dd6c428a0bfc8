#include "support/test_store.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/text.h"
#include "store/store.h"
#include "views/hidden_directories.h"

namespace ckptfs::test {

StoreOptions TestStore::quiet_options() {
  return {.create = true, .threads = 2, .background = false};
}

TestStore::TestStore(const StoreOptions& options) : folder_(std::in_place), options_(options) {
  reopen();
}

TestStore::TestStore(SimulatedOs& disk, Time trash)
    : options_{.os = &disk, .create = true, .threads = 1, .background = false, .trash = trash} {
  reopen();
}

void TestStore::reopen() {
  close();
  tree_ = std::make_unique<Tree>(path(), options_, open_hidden_directory);
}

Ino TestStore::ino(std::string_view path) {
  const std::optional<Inode> inode = tree_->resolve(path);
  if (!inode) fail(ENOENT, "{} does not exist", path);
  return inode->ino;
}

Ino TestStore::make_directories(std::string_view path) {
  Ino folder = kRootIno;
  for (const std::string_view name : split(path, '/')) {
    const std::optional<Inode> known = tree_->lookup(folder, name);
    folder = known ? known->ino : tree_->make(folder, name, {.mode = S_IFDIR | 0755}).ino;
  }
  return folder;
}

std::unique_ptr<Handle> TestStore::open(std::string_view path, int flags) {
  const Ino folder = make_directories(parent_path(path));
  std::optional<Inode> file = tree_->lookup(folder, base_name(path));
  if (!file) file = tree_->make(folder, base_name(path), {.mode = S_IFREG | 0644});
  return tree_->open(file->ino, flags);
}

void TestStore::write(std::string_view path, ByteView bytes) {
  const auto handle = open(path, O_WRONLY | O_TRUNC);
  for (size_t offset = 0; offset < bytes.size(); offset += kMiB) {
    handle->write(offset, bytes.subspan(offset, std::min(kMiB, bytes.size() - offset)));
  }
  handle->flush();
}

uint64_t TestStore::save(std::string_view path, const std::vector<NamedTensor>& tensors) {
  const uint64_t before = pack_bytes();
  write(path, safetensors_bytes(tensors));
  tree_->sync();
  return pack_bytes() - before;
}

Bytes TestStore::read(std::string_view path) {
  return read_all(*tree_->open(ino(path), O_RDONLY));
}

void TestStore::rename(std::string_view from, std::string_view to) {
  tree_->rename(ino(parent_path(from)), base_name(from), ino(parent_path(to)), base_name(to), 0);
}

void TestStore::remove(std::string_view path) {
  const Inode inode = tree_->attributes(ino(path));
  if (!S_ISDIR(inode.mode)) return tree_->unlink(ino(parent_path(path)), base_name(path));
  for (const DirectoryEntry& entry : tree_->list(inode.ino)) remove(join_path(path, entry.name));
  tree_->remove_directory(ino(parent_path(path)), base_name(path));
}

uint64_t TestStore::pack_bytes() const {
  uint64_t bytes = 0;
  const std::string packs = path() + "/packs";
  for (const std::string& name : options_.os->list(packs)) {
    bytes += options_.os->open(join_path(packs, name), Os::Open::read)->size();
  }
  return bytes;
}

void TestStore::collect(bool now) {
  tree_->store().collect(now, {});
}

std::vector<Bytes> TestStore::history(std::string_view path) {
  const std::vector<HistoryEntry> entries = tree_->store().read().history_at(path);
  std::vector<Bytes> versions;
  versions.reserve(entries.size());
  for (const HistoryEntry& entry : entries) {
    versions.push_back(read_all(*tree_->open(entry.ino, O_RDONLY)));
  }
  return versions;
}

Bytes read_all(Handle& handle) {
  Bytes bytes;
  for (size_t before = SIZE_MAX; before != bytes.size();) {
    before = bytes.size();
    for (const Slice& slice : handle.read(before, kMiB)) {
      bytes.insert(bytes.end(), slice.bytes.begin(), slice.bytes.end());
    }
  }
  return bytes;
}

}  // namespace ckptfs::test

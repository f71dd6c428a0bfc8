#include "vfs/virtual_inodes.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "vfs/tree.h"

namespace ckptfs {
namespace {

constexpr size_t kRememberedNames = 65536;

Ino virtual_number(Ino parent, std::string_view name, uint64_t version) {
  return hash64(fmt::format("{}/{}/{}", parent, version, name)) >> 2 | uint64_t{1} << 62;
}

Inode virtual_attributes(Inode source, const VirtualNode& node, Ino ino) {
  const uint32_t readers = source.mode & 0444;
  // Whoever may read a file may enter the folder of its tensors.
  const uint32_t searchers = S_ISDIR(source.mode) ? source.mode & 0111 : readers >> 2;
  source.ino = ino;
  source.mode = node.is_directory() ? S_IFDIR | readers | searchers : S_IFREG | readers;
  source.links = 1;
  source.size = node.size();
  source.content = 0;
  return source;
}

}  // namespace

std::shared_ptr<const VirtualNode> VirtualInodes::make(Ino directory, std::string_view name) {
  if (!Tree::is_virtual(directory)) return open_hidden_directory(tree_, directory, name);
  const auto parent = node(directory);
  if (!parent->is_directory()) fail(ENOTDIR, "not a folder");
  return parent->child(name);
}

std::optional<Inode> VirtualInodes::lookup(Ino directory, std::string_view name, bool retain) {
  std::shared_ptr<const VirtualNode> found = make(directory, name);
  if (!found) return std::nullopt;
  const Ino ino = virtual_number(directory, name, found->version());
  const Inode attributes = virtual_attributes(tree_.attributes(found->source()), *found, ino);

  const std::lock_guard lock(mutex_);
  const auto [slot, is_new] = entries_.try_emplace(ino, Entry{directory, std::string(name)});
  Entry& known = slot->second;
  known.attributes = attributes;
  if (retain) {
    ++known.references;
    nodes_.try_emplace(ino, std::move(found));
  }
  if (!retain && is_new) unretained_.push_back(ino);
  if (unretained_.size() > kRememberedNames) {
    const auto oldest = entries_.find(unretained_.front());
    unretained_.pop_front();
    const bool is_idle = oldest != entries_.end() && oldest->second.references == 0;
    if (is_idle && oldest->first != directory) entries_.erase(oldest);
  }
  return attributes;
}

VirtualInodes::Entry VirtualInodes::entry(Ino ino) {
  const std::lock_guard lock(mutex_);
  const auto known = entries_.find(ino);
  if (known == entries_.end()) fail(ESTALE, "the virtual file must be looked up again");
  return known->second;
}

std::shared_ptr<const VirtualNode> VirtualInodes::node(Ino ino) {
  if (const std::lock_guard lock(mutex_); nodes_.contains(ino)) return nodes_.at(ino);
  const Entry known = entry(ino);
  auto made = make(known.parent, known.name);
  if (!made || virtual_number(known.parent, known.name, made->version()) != ino) {
    fail(ESTALE, "the file behind {} has changed", known.name);
  }
  return made;
}

std::vector<DirectoryEntry> VirtualInodes::list(Ino directory) {
  const auto folder = node(directory);
  if (!folder->is_directory()) fail(ENOTDIR, "not a folder");
  std::vector<DirectoryEntry> entries;
  for (VirtualNode::Child& child : folder->list()) {
    // The true number would take opening every child, and no reader of a listing relies on it.
    const Ino ino = virtual_number(directory, child.name, 0);
    const uint32_t type = child.is_directory ? S_IFDIR : S_IFREG;
    entries.push_back({std::move(child.name), ino, type});
  }
  return entries;
}

void VirtualInodes::retain(Ino ino) {
  const Entry known = entry(ino);
  const auto made = node(ino);
  const std::lock_guard lock(mutex_);
  Entry& held =
      entries_.try_emplace(ino, Entry{known.parent, known.name, known.attributes}).first->second;
  ++held.references;
  nodes_.try_emplace(ino, made);
}

void VirtualInodes::release(Ino ino, uint64_t references) {
  const std::lock_guard lock(mutex_);
  const auto known = entries_.find(ino);
  if (known == entries_.end()) return;
  known->second.references -= std::min(references, known->second.references);
  if (known->second.references > 0) return;
  entries_.erase(known);
  nodes_.erase(ino);
}

void VirtualInodes::let_go() {
  decltype(nodes_) dropped;  // destroyed outside the lock
  const std::lock_guard lock(mutex_);
  dropped.swap(nodes_);
}

}  // namespace ckptfs

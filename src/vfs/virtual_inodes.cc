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

class EmptyView final : public FileView {
 public:
  uint64_t size() const override { return 0; }
  uint64_t identity() const override { return 0; }
  Slices read_slices(uint64_t /*offset*/, uint64_t /*size*/, ReadAhead* /*ahead*/) const override {
    return {};
  }
  std::shared_ptr<const formats::Layout> layout() const override {
    return std::make_shared<const formats::Layout>();
  }
};

// A node's stored bytes, for as long as it is open.
class OpenedNode final : public VirtualNode {
 public:
  OpenedNode(const VirtualNode& node, std::shared_ptr<const FileView> bytes)
      : source_(node.source()), bytes_(std::move(bytes)) {}

  bool is_directory() const override { return false; }
  Ino source() const override { return source_; }
  uint64_t version() const override { return bytes_->identity(); }
  uint64_t size() const override { return bytes_->size(); }
  Slices read(uint64_t offset, uint64_t size) const override {
    return bytes_->read_slices(offset, size, &ahead_);
  }

 private:
  const Ino source_;
  const std::shared_ptr<const FileView> bytes_;
  mutable ReadAhead ahead_;
};

// As on a read-only disk, it keeps its write bits, so that copies of it can be changed.
Inode original_attributes(Inode original, Ino ino) {
  original.ino = ino;
  original.links = 1;
  original.content = 0;
  original.frozen = false;
  return original;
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

std::shared_ptr<const FileView> empty_view() {
  return std::make_shared<const EmptyView>();
}

std::shared_ptr<const VirtualNode> VirtualInodes::make(Ino directory, std::string_view name) {
  if (!Tree::is_virtual(directory) && (is_hidden_name(name) || name == kHistoryName)) {
    return open_hidden_ != nullptr ? open_hidden_(tree_, directory, name) : nullptr;
  }
  const auto parent = folder(directory);
  return parent ? parent->child(name) : nullptr;
}

// A stored .history stands in front of the virtual one, which may be null.
std::shared_ptr<const VirtualNode> VirtualInodes::folder(Ino directory) {
  if (!Tree::is_virtual(directory)) return make(tree_.parent_of(directory), kHistoryName);
  auto found = node(directory);
  if (!found->is_directory()) fail(ENOTDIR, "not a folder");
  return found;
}

std::optional<Inode> VirtualInodes::lookup(Ino directory, std::string_view name, bool retain) {
  std::shared_ptr<const VirtualNode> found = make(directory, name);
  if (!found) return std::nullopt;
  const Ino ino = virtual_number(directory, name, found->version());
  Inode attributes = found->original() != nullptr
                         ? original_attributes(*found->original(), ino)
                         : virtual_attributes(tree_.attributes(found->source()), *found, ino);

  const Lock lock(mutex_);
  const auto [slot, is_new] = entries_.try_emplace(ino, Entry{directory, std::string(name)});
  Entry& known = slot->second;
  known.attributes = attributes;
  if (retain) ++known.references;
  // A folder keeps its number when its files change.
  if (known.references > 0) nodes_[ino].swap(found);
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
  const Lock lock(mutex_);
  const auto known = entries_.find(ino);
  if (known == entries_.end()) fail(ESTALE, "the virtual file must be looked up again");
  return known->second;
}

std::shared_ptr<const VirtualNode> VirtualInodes::node(Ino ino) {
  if (const Lock lock(mutex_); nodes_.contains(ino)) return nodes_.at(ino);
  const Entry known = entry(ino);
  auto made = make(known.parent, known.name);
  if (!made || virtual_number(known.parent, known.name, made->version()) != ino) {
    fail(ESTALE, "the file behind {} has changed", known.name);
  }
  return made;
}

std::shared_ptr<const VirtualNode> VirtualInodes::open(Ino ino) {
  auto file = node(ino);
  auto bytes = file->stored_bytes();
  return bytes ? std::make_shared<const OpenedNode>(*file, std::move(bytes)) : file;
}

std::shared_ptr<const FileView> VirtualInodes::view(Ino ino) {
  auto bytes = node(ino)->stored_bytes();
  if (!bytes) fail(EINVAL, "{} is virtual; name its tag", entry(ino).name);
  return bytes;
}

std::vector<DirectoryEntry> VirtualInodes::list(Ino directory) {
  const auto listed = folder(directory);
  if (!listed) return {};
  std::vector<DirectoryEntry> entries;
  for (VirtualNode::Child& child : listed->list()) {
    // The true number would take opening every child, and no reader of a listing relies on it.
    const Ino ino = virtual_number(directory, child.name, 0);
    entries.push_back({std::move(child.name), ino, child.type});
  }
  return entries;
}

void VirtualInodes::retain(Ino ino) {
  const Entry known = entry(ino);
  const auto made = node(ino);
  const Lock lock(mutex_);
  Entry& held =
      entries_.try_emplace(ino, Entry{known.parent, known.name, known.attributes}).first->second;
  ++held.references;
  nodes_.try_emplace(ino, made);
}

void VirtualInodes::release(Ino ino, uint64_t references) {
  const Lock lock(mutex_);
  const auto known = entries_.find(ino);
  if (known == entries_.end()) return;
  known->second.references -= std::min(references, known->second.references);
  if (known->second.references > 0) return;
  entries_.erase(known);
  nodes_.erase(ino);
}

void VirtualInodes::let_go() {
  decltype(nodes_) dropped;  // destroyed outside the lock
  const Lock lock(mutex_);
  dropped.swap(nodes_);
}

}  // namespace ckptfs

#include "support/simulated_os.h"

#include <algorithm>
#include <random>

#include "base/error.h"
#include "base/range_set.h"
#include "base/text.h"

namespace ckptfs::test {
namespace {

constexpr uint64_t kTornWriteBytes = 512;
constexpr uint64_t kDiskSectorBytes = 4096;

}  // namespace

// A write, or with no bytes a truncation.
struct FileChange {
  uint64_t offset = 0;
  Bytes bytes;
};

struct FileImage {
  Bytes bytes;
  RangeSet written;

  void apply(const FileChange& change) {
    const uint64_t end = change.offset + change.bytes.size();
    if (change.bytes.empty()) written.erase({end, UINT64_MAX});
    if (change.bytes.empty() || end > bytes.size()) bytes.resize(end);
    copy_bytes(change.bytes, bytes.data() + change.offset);
    written.add({change.offset, end});
  }
};

struct SimulatedOs::Node {
  FileImage current;
  FileImage durable;
  std::vector<FileChange> unsynced;
  RangeSet unreadable;
  uint64_t reserved_up_to = 0;
  bool locked = false;

  uint64_t usage() const { return std::max<uint64_t>(current.bytes.size(), reserved_up_to); }
};

class SimulatedOs::OpenNode final : public File {
 public:
  OpenNode(SimulatedOs& os, std::string path, std::shared_ptr<Node> node)
      : os_(os), path_(std::move(path)), node_(std::move(node)) {}

  ~OpenNode() override {
    const std::lock_guard lock(os_.mutex_);
    if (holds_lock_) node_->locked = false;
  }

  uint64_t size() const override {
    const std::lock_guard lock(os_.mutex_);
    return node_->current.bytes.size();
  }

  size_t read_some(uint64_t offset, MutableBytes out) const override {
    const std::lock_guard lock(os_.mutex_);
    const ByteView all = node_->current.bytes;
    const ByteView rest = all.subspan(std::min<uint64_t>(offset, all.size()));
    const size_t count = std::min(rest.size(), out.size());
    if (!node_->unreadable.inside({offset, offset + count}).empty()) {
      fail(EIO, "cannot read {}: Input/output error", path_);
    }
    copy_bytes(rest.first(count), out.data());
    return count;
  }

  void write(uint64_t offset, ByteView bytes) override {
    os_.announce("write", path_);
    if (!bytes.empty()) change({offset, {bytes.begin(), bytes.end()}});
  }

  void truncate(uint64_t size) override {
    os_.announce("truncate", path_);
    change({size, {}});
  }

  void sync() override {
    try {
      os_.announce("sync", path_);
    } catch (const Error&) {
      drop_unsynced_pages();
      throw;
    }
    const std::lock_guard lock(os_.mutex_);
    for (const FileChange& change : node_->unsynced) node_->durable.apply(change);
    node_->unsynced.clear();
  }

  bool try_lock() override {
    const std::lock_guard lock(os_.mutex_);
    return holds_lock_ = !std::exchange(node_->locked, true);
  }

  bool has_data(uint64_t offset, uint64_t size) const override {
    const std::lock_guard lock(os_.mutex_);
    return node_->current.written.outside({offset, offset + size}).empty();
  }

  void start_writing_back(uint64_t /*offset*/, uint64_t /*size*/) override {}
  Reserved reserve(uint64_t offset, uint64_t size) override {
    const std::lock_guard lock(os_.mutex_);
    if (!os_.can_reserve) return Reserved::unsupported;
    if (!fits(offset + size)) return Reserved::no_space;
    node_->reserved_up_to = std::max(node_->reserved_up_to, offset + size);
    return Reserved::yes;
  }
  void forget_cached() const override {}
  const std::string& path() const override { return path_; }

 private:
  bool fits(uint64_t end) const {
    return end <= node_->usage() || os_.bytes_below("") + end - node_->usage() <= os_.capacity;
  }

  // The size is the filesystem's own record, and stays.
  void drop_unsynced_pages() {
    const std::lock_guard lock(os_.mutex_);
    const FileChange resizing{node_->current.bytes.size(), {}};
    node_->current = node_->durable;
    node_->current.apply(resizing);
    node_->unsynced = {resizing};
  }

  void change(FileChange change) {
    const std::lock_guard lock(os_.mutex_);
    const uint64_t end = change.offset + change.bytes.size();
    if (!fits(end)) fail(ENOSPC, "cannot write {}: the disk is full", path_);
    if (change.bytes.empty() && end <= node_->current.bytes.size()) node_->reserved_up_to = 0;
    node_->current.apply(change);
    const uint64_t whole_from = divide_up(change.offset, kDiskSectorBytes) * kDiskSectorBytes;
    const uint64_t whole_to =
        end == node_->current.bytes.size() ? UINT64_MAX : end - end % kDiskSectorBytes;
    if (whole_from < whole_to) node_->unreadable.erase({whole_from, whole_to});
    node_->unsynced.push_back(std::move(change));
  }

  SimulatedOs& os_;
  const std::string path_;
  const std::shared_ptr<Node> node_;
  bool holds_lock_ = false;
};

std::unique_ptr<SimulatedOs> SimulatedOs::after(Crash crash, uint64_t seed) {
  const std::lock_guard lock(mutex_);
  std::mt19937_64 random(seed);
  const auto survives = [&] { return crash == Crash::power_lost_midway && random() % 2 == 0; };
  auto next = std::make_unique<SimulatedOs>();
  next->capacity = capacity;
  next->can_reserve = can_reserve;
  next->directories_ = directories_;
  next->now_ = now_ + kSecond;
  next->boot_ = boot_ + (crash == Crash::process_killed ? 0 : 1);

  std::map<const Node*, std::shared_ptr<Node>> copies;
  const auto copy_of = [&](const std::shared_ptr<Node>& node) {
    std::shared_ptr<Node>& copy = copies[node.get()];
    if (copy) return copy;
    copy = std::make_shared<Node>(*node);
    copy->locked = false;
    if (crash == Crash::process_killed) return copy;
    for (FileChange& change : std::exchange(copy->unsynced, {})) {
      const uint64_t sectors = change.bytes.size() / kTornWriteBytes;
      if (sectors > 1 && random() % 4 == 0) change.bytes.resize(sectors / 2 * kTornWriteBytes);
      if (survives()) copy->durable.apply(change);
    }
    copy->current = copy->durable;
    return copy;
  };
  if (crash == Crash::process_killed) {
    for (const auto& [path, node] : names_) next->names_[path] = copy_of(node);
    for (const auto& [path, node] : durable_names_) next->durable_names_[path] = copy_of(node);
    return next;
  }
  for (const auto& [path, node] : durable_names_) {
    if (names_.contains(path) || !survives()) next->names_[path] = copy_of(node);
  }
  for (const auto& [path, node] : names_) {
    if (survives()) next->names_[path] = copy_of(node);
  }
  next->durable_names_ = next->names_;
  return next;
}

void SimulatedOs::break_sector(const std::string& path, uint64_t offset) {
  const std::lock_guard lock(mutex_);
  const uint64_t start = offset - offset % kDiskSectorBytes;
  names_.at(path)->unreadable.add({start, start + kDiskSectorBytes});
}

void SimulatedOs::flip_bit(const std::string& path, uint64_t offset) {
  const std::lock_guard lock(mutex_);
  Node& node = *names_.at(path);
  node.current.bytes.at(offset) ^= 0x10;
  if (offset < node.durable.bytes.size()) node.durable.bytes[offset] ^= 0x10;
}

Bytes SimulatedOs::bytes_of_file(const std::string& path) {
  const std::lock_guard lock(mutex_);
  return names_.at(path)->current.bytes;
}

void SimulatedOs::announce(const std::string& verb, const std::string& path) const {
  if (before_change) before_change(verb + " " + path);
}

std::unique_ptr<File> SimulatedOs::open(const std::string& path, Open how) {
  if (!exists(path)) {
    if (how == Open::read || how == Open::write) fail(ENOENT, "{} does not exist", path);
    announce("create", path);
  }
  std::unique_lock lock(mutex_);
  const auto node = names_.try_emplace(path, std::make_shared<Node>()).first->second;
  lock.unlock();
  auto file = std::make_unique<OpenNode>(*this, path, node);
  if (how == Open::replace && file->size() > 0) file->truncate(0);
  return file;
}

bool SimulatedOs::exists(const std::string& path) {
  const std::lock_guard lock(mutex_);
  return names_.contains(path) || directories_.contains(path);
}

void SimulatedOs::remove(const std::string& path) {
  announce("remove", path);
  const std::lock_guard lock(mutex_);
  names_.erase(path);
}

void SimulatedOs::rename(const std::string& from, const std::string& to) {
  announce("rename", from);
  const std::lock_guard lock(mutex_);
  names_[to] = names_.at(from);
  names_.erase(from);
}

void SimulatedOs::make_directory(const std::string& path) {
  const std::lock_guard lock(mutex_);
  directories_.insert(path);
}

std::vector<std::string> SimulatedOs::list(const std::string& directory) {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> found;
  for (const auto& [path, node] : names_) {
    if (parent_path(path) == directory) found.push_back(path.substr(directory.size() + 1));
  }
  return found;
}

void SimulatedOs::sync_directory(const std::string& path) {
  announce("sync", path);
  const std::lock_guard lock(mutex_);
  std::erase_if(durable_names_, [&](const auto& name) { return parent_path(name.first) == path; });
  for (const auto& name : names_) {
    if (parent_path(name.first) == path) durable_names_.insert(name);
  }
}

uint64_t SimulatedOs::bytes_below(const std::string& path) const {
  uint64_t bytes = 0;
  for (const auto& [name, node] : names_) {
    if (name == path || name.starts_with(path + "/")) bytes += node->usage();
  }
  return bytes;
}

uint64_t SimulatedOs::disk_usage(const std::string& path) {
  const std::lock_guard lock(mutex_);
  return bytes_below(path);
}

DiskSpace SimulatedOs::space(const std::string& /*path*/) {
  return {.total = capacity, .available = capacity - std::min(capacity, disk_usage(""))};
}

}  // namespace ckptfs::test

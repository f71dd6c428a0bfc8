#include "vfs/handles.h"

#include <fcntl.h>

#include "base/error.h"
#include "base/log.h"

namespace ckptfs {
namespace {

class StoredHandle final : public Handle {
 public:
  StoredHandle(Tree& tree, Ino ino, std::shared_ptr<OpenFile> file, bool writable)
      : tree_(tree), ino_(ino), file_(std::move(file)), writable_(writable) {
    if (writable_) ++file_->writers;
  }

  ~StoredHandle() override {
    const WriteLock after_last_write(write_mutex_);
    try {
      if (kernel_use_) file_->detach(*kernel_use_);
      // Pages of a shared mapping arrive after the last close().
      if (writable_ && file_->flush()) announce();
    } catch (const std::exception& error) {
      log_error(fmt::format("closing a file: {}", error.what()));
    }
    if (writable_) --file_->writers;
  }

  Slices read(uint64_t offset, uint64_t size) override {
    const std::shared_ptr<const FileView> view = file_->view();
    if (!view) return {};
    if (!has_read_.test_and_set()) file_->note_read();
    return view->read_slices(offset, size, &ahead_);
  }

  void write(uint64_t offset, ByteView bytes, const std::function<void()>& acknowledge) override {
    require_writable();
    const ReadLock lock(write_mutex_);
    if (file_->write(writer_, offset, bytes, acknowledge)) announce();
  }

  uint64_t copy_from(Handle& source, uint64_t from, uint64_t to, uint64_t size) override {
    require_writable();
    const auto* stored = dynamic_cast<const StoredHandle*>(&source);
    if (stored != nullptr && &stored->tree_ == &tree_ && from == to) {
      const Range range{from, from + std::min(size, UINT64_MAX - from)};
      const uint64_t shared = file_->share(writer_, *stored->file_, range);
      if (shared > 0) announce();
      if (shared > 0) return shared;
    }
    return Handle::copy_from(source, from, to, size);
  }

  std::shared_ptr<const FileView> borrow(const std::shared_ptr<File>& source) override {
    require_writable();
    std::shared_ptr<const FileView> held = file_->borrow(writer_, source);
    announce();
    return held;
  }

  void truncate(uint64_t size) override {
    require_writable();
    file_->truncate(writer_, size);
    announce();
  }

  void flush() override {
    if (kernel_use_) file_->arrived(*kernel_use_);
    if (!writable_) return;
    if (file_->flush()) announce();
    file_->require_no_lost_write();
  }

  int attach_to_kernel(int flags, bool wants_loan) override {
    OpenFile::KernelUse use{.reads = (flags & O_ACCMODE) != O_WRONLY,
                            .writes = writable_,
                            .appends = (flags & O_APPEND) != 0,
                            .wants_loan = wants_loan};
    const int descriptor = file_->attach(writer_, use, [&changes = tree_.changes(), ino = ino_] {
      changes.announce(Change::Kind::bytes, ino);
    });
    kernel_use_ = use;
    if (descriptor >= 0 && writable_) announce();
    return descriptor;
  }

  void mark_interrupted() override { file_->mark_interrupted(); }
  void sync() override { file_->sync(); }

 private:
  void require_writable() const {
    if (!writable_) fail(EBADF, "the file is not open for writing");
  }

  void announce() { tree_.changes().announce(Change::Kind::bytes, ino_); }

  Tree& tree_;
  const Ino ino_;
  const std::shared_ptr<OpenFile> file_;
  const bool writable_;
  SharedMutex write_mutex_;  // An acknowledged write may still run when the release comes.
  OpenFile::Writer writer_;  // guarded by the file
  std::optional<OpenFile::KernelUse> kernel_use_;  // the same, once it is set
  ReadAhead ahead_;
  std::atomic_flag has_read_;
};

class VirtualHandle final : public Handle {
 public:
  explicit VirtualHandle(std::shared_ptr<const VirtualNode> node) : node_(std::move(node)) {}

  Slices read(uint64_t offset, uint64_t size) override { return node_->read(offset, size); }
  void write(uint64_t /*offset*/, ByteView /*bytes*/,
             const std::function<void()>& /*acknowledge*/) override {
    truncate(0);
  }
  void truncate(uint64_t /*size*/) override { fail(EBADF, "the file is not open for writing"); }
  std::shared_ptr<const FileView> borrow(const std::shared_ptr<File>& /*source*/) override {
    fail(EBADF, "the file is not open for writing");
  }
  void flush() override {}
  void sync() override {}

 private:
  const std::shared_ptr<const VirtualNode> node_;
};

}  // namespace

uint64_t Handle::copy_from(Handle& source, uint64_t from, uint64_t to, uint64_t size) {
  // The caller cannot be interrupted meanwhile, and asks again for the rest.
  constexpr uint64_t kMostAtOnce = 256 * kMiB;
  size = std::min(size, kMostAtOnce);
  uint64_t copied = 0;
  try {
    while (copied < size) {
      const uint64_t before = copied;
      for (const Slice& slice : source.read(from + copied, std::min(kMiB, size - copied))) {
        write(to + copied, slice.bytes);
        copied += slice.bytes.size();
      }
      if (copied == before) break;
    }
  } catch (const Error&) {
    if (copied == 0) throw;  // Otherwise the next call meets it.
  }
  return copied;
}

std::unique_ptr<Handle> stored_handle(Tree& tree, Ino ino, std::shared_ptr<OpenFile> file,
                                      bool writable) {
  return std::make_unique<StoredHandle>(tree, ino, std::move(file), writable);
}

std::unique_ptr<Handle> virtual_handle(std::shared_ptr<const VirtualNode> node) {
  return std::make_unique<VirtualHandle>(std::move(node));
}

}  // namespace ckptfs

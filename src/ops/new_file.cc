#include "ops/new_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "base/error.h"
#include "base/os.h"
#include "ops/draft.h"

namespace ckptfs::ops {
namespace {

constexpr uint32_t kNewFileMode = 0644;

class NewTreeFile final : public NewFile {
 public:
  NewTreeFile(Tree& tree, const std::string& path) : draft_(tree, path) {
    const NewNode node = own_node(S_IFREG | kNewFileMode);
    handle_ = tree.open(tree.make(draft_.directory(), draft_.name(), node).ino, O_WRONLY);
  }

  void write(uint64_t offset, ByteView bytes) override { handle_->write(offset, bytes); }

  void publish(const Progress& progress) override {
    handle_->flush();
    handle_.reset();
    draft_.publish(progress);
  }

 private:
  Draft draft_;
  std::unique_ptr<Handle> handle_;
};

class NewHostFile final : public NewFile {
 public:
  explicit NewHostFile(const std::string& path)
      : path_(path),
        folder_(std::filesystem::path(path).parent_path()),
        scratch_(folder_ / ".ckptfs-new-XXXXXX") {
    require_free_name();
    std::error_code ignored;  // mkostemp reports it
    std::filesystem::create_directories(folder_, ignored);
    const Descriptor made(mkostemp(scratch_.data(), O_CLOEXEC));
    if (!made) fail_errno("write in", folder_.string());
    fchmod(made.get(), kNewFileMode);  // some filesystems have no modes
  }
  NewHostFile(const NewHostFile&) = delete;
  NewHostFile& operator=(const NewHostFile&) = delete;
  ~NewHostFile() override { unlink(scratch_.c_str()); }

  // The disk works while the rest is computed, which leaves little for the final sync.
  void write(uint64_t offset, ByteView bytes) override {
    constexpr uint64_t kStep = 8 * kMiB;
    file().write(offset, bytes);
    // One step behind, because writes from several threads come slightly out of order.
    const uint64_t step = offset / kStep;
    if (step == 0 || (offset + bytes.size()) / kStep == step) return;
    file().start_writing_back((step - 1) * kStep, kStep);
    // Reusing a few pages costs half as much as taking new ones, and pushes nothing out of memory.
    file().forget_cached();
  }

  void publish(const Progress& /*progress*/) override {
    file().sync();
    if (renameat2(AT_FDCWD, scratch_.c_str(), AT_FDCWD, path_.c_str(), RENAME_NOREPLACE) != 0) {
      require_free_name();  // or else NFS, which knows no flags
      Os::real().rename(scratch_, path_);
    }
    Os::real().sync_directory(folder_);
  }

 private:
  File& file() {
    if (!file_) file_ = Os::real().open(scratch_, Os::Open::write);
    return *file_;
  }

  void require_free_name() const {
    struct stat status {};
    if (lstat(path_.c_str(), &status) == 0) {
      fail(EEXIST, "{} already exists; remove it or choose another name", path_);
    }
  }

  std::string path_;
  std::filesystem::path folder_;
  std::string scratch_;
  std::unique_ptr<File> file_;
};

}  // namespace

std::unique_ptr<NewFile> NewFile::create(Tree& tree, const std::string& path) {
  if (path.starts_with('/')) return std::make_unique<NewHostFile>(path);
  return std::make_unique<NewTreeFile>(tree, path);
}

}  // namespace ckptfs::ops

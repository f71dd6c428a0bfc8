#include "remote/objects/folder_objects.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <random>

#include "base/error.h"
#include "base/text.h"
#include "base/timespec.h"

namespace ckptfs::remote {
namespace {

constexpr std::string_view kUnfinishedPrefix = ".unfinished-";
constexpr Time kAbandonedAfter = 3600 * kSecond;

// Modes follow the umask, so that a team can share the folder.
class FolderObjects final : public ObjectStore {
 public:
  explicit FolderObjects(std::string root) : root_(std::move(root)) {}

  void put(const std::string& key, ByteView bytes) override {
    const std::string path = path_of(key);
    const std::string folder(parent_path(path));
    // Only the first object makes the root: later, its absence means that a disk is not mounted.
    if (folder == root_) require_parent_of_root();
    make_folder(folder);
    std::random_device random;
    const std::string draft =
        fmt::format("{}/{}{:08x}{:08x}", folder, kUnfinishedPrefix, random(), random());
    if (!Descriptor(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE))) {
      fail_errno("write to", folder);
    }
    try {
      const auto file = os_.open(draft, Os::Open::write);
      file->write(0, bytes);
      file->sync();
      os_.rename(draft, path);
    } catch (const Error&) {
      unlink(draft.c_str());
      throw;
    }
    os_.sync_directory(folder);
  }

  Buffer get(const std::string& key, uint64_t size_limit) override {
    const auto file = os_.open(path_of(key), Os::Open::read);
    const uint64_t size = file->size();
    if (size > size_limit) fail_damaged("{} is too large", file->path());
    Buffer bytes(size);
    file->read(0, bytes.span());
    return bytes;
  }

  Buffer get_range(const std::string& key, Range range) override {
    Buffer bytes(range.size());
    os_.open(path_of(key), Os::Open::read)->read(range.begin, bytes.span());
    return bytes;
  }

  std::vector<ObjectInfo> list(const std::string& folder) override {
    const std::string path = path_of(folder);
    if (!os_.exists(path)) return {};
    std::vector<ObjectInfo> objects;
    for (std::string& name : os_.list(path)) {
      const std::string file = join_path(path, name);
      struct stat status{};
      if (stat(file.c_str(), &status) != 0) {
        if (errno == ENOENT || errno == ESTALE) continue;
        fail_errno("inspect", file);
      }
      const Time modified = time_of(status.st_mtim);
      if (!name.starts_with(kUnfinishedPrefix)) {
        objects.push_back({std::move(name), static_cast<uint64_t>(status.st_size), modified});
      } else if (os_.now() - modified > kAbandonedAfter) {
        unlink(file.c_str());  // A writer that is still at it fails, and tries again.
      }
    }
    return objects;
  }

  void remove(const std::string& key) override {
    const std::string path = path_of(key);
    if (!os_.exists(path)) return;
    os_.remove(path);
    os_.sync_directory(std::string(parent_path(path)));
  }

  void cancel() override { cancelled_ = true; }
  void resume() override { cancelled_ = false; }

 private:
  std::string path_of(const std::string& key) const {
    if (cancelled_) fail(ECANCELED, "the transfer was cancelled");
    return join_path(root_, key);
  }

  void make_folder(const std::string& path) {
    if (mkdir(path.c_str(), ACCESSPERMS) == 0) {
      os_.sync_directory(path + "/..");
    } else if (errno != EEXIST) {
      fail_errno("create", path);
    }
  }

  // Missing parents mean a typing error or a disk that is not mounted. Making them would put the
  // only copy on this machine's own disk.
  void require_parent_of_root() {
    const std::string parent(parent_path(root_));
    if (parent.empty() || os_.exists(parent)) return;
    fail(ENOENT,
         "cannot create the remote {}, since {} does not exist; check the name and that its "
         "disk is mounted, or create that folder first",
         root_, parent);
  }

  Os& os_ = Os::real();
  const std::string root_;
  std::atomic<bool> cancelled_ = false;
};

}  // namespace

std::unique_ptr<ObjectStore> open_folder_objects(const std::string& path) {
  return std::make_unique<FolderObjects>(path);
}

}  // namespace ckptfs::remote

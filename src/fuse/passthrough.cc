#include "fuse/passthrough.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/text.h"

namespace ckptfs {
namespace {

// From the kernel's protocol 7.40, which the installed headers may predate.
struct BackingMap {
  int32_t fd = -1;
  uint32_t flags = 0;
  uint64_t padding = 0;
};
constexpr unsigned long kOpenBacking = _IOW(229, 1, BackingMap);
constexpr unsigned long kCloseBacking = _IOW(229, 2, uint32_t);

int32_t open_backing(int connection, int file) {
  BackingMap map{.fd = file};
  const int id = ioctl(connection, kOpenBacking, &map);
  if (id <= 0) fail_errno("hand the kernel", "a staging file");
  return id;
}

// Logs stay open, and each upload of a lent file has to copy it.
bool is_text_name(std::string_view name) {
  const std::string ending = lower_case(name.substr(name.rfind('.') + 1));
  return name.find("tfevents") != std::string_view::npos ||
         is_one_of(ending, {"log", "txt", "out", "err", "json", "jsonl", "csv", "tsv", "yaml",
                            "yml", "md", "py", "wandb"});
}

}  // namespace

BackingFile::BackingFile(int connection, int file)
    : connection_(connection), id_(open_backing(connection, file)) {}

BackingFile::~BackingFile() {
  ioctl(connection_, kCloseBacking, &id_);
}

std::string Passthrough::start(Store& store, int connection) {
  std::string obstacle = store.obstacle_to_loans([&](int file) -> std::string {
    try {
      const BackingFile trial(connection, file);
      return "";
    } catch (const Error& error) {
      if (error.code() == EPERM) return "it needs CAP_SYS_ADMIN";
      return error.code() == ELOOP ? "the store is on a stacked filesystem" : error.what();
    }
  });
  if (obstacle.empty()) connection_ = connection;
  return obstacle;
}

bool Passthrough::suits(std::string_view name, uint32_t mode, int flags) {
  // Files that are read as well are mostly mapped or edited in place, but for temporary ones.
  const int access = flags & O_ACCMODE;
  const bool is_written_once = access == O_WRONLY || (access == O_RDWR && (flags & O_EXCL) != 0);
  return is_written_once && (flags & (O_APPEND | O_DSYNC | O_DIRECT)) == 0 &&
         (mode & (S_ISUID | S_ISGID)) == 0 && !is_text_name(name);
}

std::shared_ptr<const BackingFile> Passthrough::backing_for(Ino ino, int file) {
  const auto backings = backings_.lock();
  std::erase_if(*backings, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<const BackingFile> backing = (*backings)[ino].lock();
  if (!backing) (*backings)[ino] = backing = std::make_shared<BackingFile>(connection_, file);
  return backing;
}

}  // namespace ckptfs

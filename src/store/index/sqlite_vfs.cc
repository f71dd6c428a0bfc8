#include "store/index/sqlite_vfs.h"

#include <sqlite3.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <unordered_map>
#include <utility>

#include "base/hash.h"
#include "base/mutex.h"
#include "store/options.h"

namespace ckptfs {

struct SqliteVfs::Shared {
  Os* os = nullptr;
  bool read_only = false;
  std::string name;
  sqlite3_vfs vfs{};

  Mutex mutex;
  std::vector<std::unique_ptr<Bytes>> regions GUARDED_BY(mutex);
  std::array<int, SQLITE_SHM_NLOCK> holders GUARDED_BY(mutex){};  // -1: held exclusively
  // By offset. SQLite checks a frame only when it recovers the WAL, and not when it reads the page.
  Guarded<std::unordered_map<int64_t, uint64_t>> logged_pages;
  Guarded<Room> room;
};

namespace {

constexpr size_t kCheckedBytes = SqliteVfs::kPageBytes - SqliteVfs::kChecksumBytes;
constexpr size_t kWalHeaderBytes = 32;
constexpr size_t kWalFrameHeaderBytes = 24;

thread_local std::optional<Error> last_failure;
thread_local bool is_moving_pages = false;

struct VfsFile : sqlite3_file {
  SqliteVfs::Shared* shared = nullptr;
  std::unique_ptr<File> file;  // null for the missing WAL of a read-only store
  bool is_database = false;
  unsigned locks_held = 0;

  bool is_page(int64_t offset, int size) const {
    return is_database && size == SqliteVfs::kPageBytes && offset % size == 0;
  }
};

VfsFile& self(sqlite3_file* file) {
  return *static_cast<VfsFile*>(file);
}

SqliteVfs::Shared& shared_of(sqlite3_vfs* vfs) {
  return *static_cast<SqliteVfs::Shared*>(vfs->pAppData);
}

// Exceptions must not cross SQLite's frames.
template <typename Action>
int guarded(Action action, int failure = SQLITE_IOERR) {
  try {
    action();
    return SQLITE_OK;
  } catch (const Error& error) {
    last_failure = error;
    return error.is_out_of_space() ? SQLITE_FULL : failure;
  } catch (const std::bad_alloc&) {
    return SQLITE_NOMEM;
  }
}

// Fills up with zeros, and returns how many bytes the file had.
size_t read_padded(VfsFile& from, MutableBytes out, int64_t offset) {
  const size_t count = from.file ? from.file->read_some(offset, out) : 0;
  std::ranges::fill(out.subspan(count), 0);
  return count;
}

size_t read_page(VfsFile& from, MutableBytes page, int64_t offset) {
  const size_t count = read_padded(from, page, offset);
  const bool is_new = count == 0 && (offset == 0 || is_moving_pages);
  if (!is_new &&
      hash64(page.first(kCheckedBytes), offset) != load<uint64_t>(&page[kCheckedBytes])) {
    fail_damaged("page {} fails its checksum", offset / SqliteVfs::kPageBytes + 1);
  }
  return count;
}

size_t read_database(VfsFile& from, MutableBytes out, int64_t offset) {
  if (from.is_page(offset, static_cast<int>(out.size()))) return read_page(from, out, offset);
  // SQLite peeks at the header before it looks in the WAL, which may hold a newer first page than a
  // torn one here. It reads that page whole before it trusts it.
  if (offset < SqliteVfs::kPageBytes) return read_padded(from, out, offset);
  // Some releases read just the part of an overflow page that they want.
  Bytes page(SqliteVfs::kPageBytes);
  for (size_t done = 0; done < out.size();) {
    const int64_t at = offset + static_cast<int64_t>(done);
    read_page(from, page, at - at % SqliteVfs::kPageBytes);
    const ByteView rest = ByteView(page).subspan(at % SqliteVfs::kPageBytes);
    const size_t count = std::min(rest.size(), out.size() - done);
    copy_bytes(rest.first(count), &out[done]);
    done += count;
  }
  return out.size();
}

void note_logged_page(VfsFile& log, ByteView page, int64_t offset) {
  const uint64_t hash = hash64(page);
  log.shared->logged_pages.lock()->insert_or_assign(offset, hash);
}

size_t read_log(VfsFile& from, MutableBytes out, int64_t offset) {
  const size_t count = read_padded(from, out, offset);
  if (out.size() == kWalFrameHeaderBytes + SqliteVfs::kPageBytes) {
    // Recovery, which checks the frame itself.
    note_logged_page(from, out.subspan(kWalFrameHeaderBytes),
                     offset + static_cast<int64_t>(kWalFrameHeaderBytes));
  } else if (out.size() == SqliteVfs::kPageBytes) {
    const uint64_t hash = hash64(out);
    if ((*from.shared->logged_pages.lock())[offset] != hash) {
      fail_damaged("the page at byte {} of its log fails its checksum", offset);
    }
  }
  return count;
}

int vfs_read(sqlite3_file* file, void* data, int size, sqlite3_int64 offset) {
  const MutableBytes out(static_cast<uint8_t*>(data), size);
  size_t count = 0;
  const int result = guarded([&] {
    count = (self(file).is_database ? read_database : read_log)(self(file), out, offset);
  });
  return result == SQLITE_OK && count < out.size() ? SQLITE_IOERR_SHORT_READ : result;
}

int vfs_write(sqlite3_file* file, const void* data, int size, sqlite3_int64 offset) {
  const ByteView bytes(static_cast<const uint8_t*>(data), size);
  return guarded([&] {
    if (!self(file).is_database && size == SqliteVfs::kPageBytes) {
      note_logged_page(self(file), bytes, offset);
    }
    if (!self(file).is_page(offset, size)) return self(file).file->write(offset, bytes);
    Bytes page(bytes.begin(), bytes.end());
    store(&page[kCheckedBytes], hash64(bytes.first(kCheckedBytes), offset));
    self(file).file->write(offset, page);
  });
}

// Truncating gives up a file's spare room for a moment, and on a nearly full disk perhaps for good.
// The file can stay as long as it is, since SQLite finds the end of either from the contents.
int vfs_truncate(sqlite3_file* file, sqlite3_int64 size) {
  return guarded([&] {
    const VfsFile& mine = self(file);
    if (std::cmp_equal(mine.file->size(), size)) return;
    const SqliteVfs::Room rooms = *mine.shared->room.lock();
    const uint64_t room = mine.is_database ? rooms.database : rooms.log;
    // The log is written again from its start, so all that is left of it is room.
    const bool is_at_stake = mine.is_database || std::cmp_less(size, room);
    if (!is_at_stake || !is_nearly_full(mine.shared->os->space(mine.file->path()))) {
      mine.file->truncate(size);
      if (room > 0) mine.file->reserve(size, room);
    } else if (!mine.is_database && size == 0) {
      // Recovery stops at a damaged frame, and would put the older ones over the newer database.
      mine.file->write(0, Bytes(kWalHeaderBytes));
    }
  });
}

int vfs_map(sqlite3_file* file, int region, int size, int extend, void volatile** out) {
  SqliteVfs::Shared& shared = *self(file).shared;
  return guarded([&] {
    const Lock lock(shared.mutex);
    while (extend != 0 && std::ssize(shared.regions) <= region) {
      shared.regions.push_back(std::make_unique<Bytes>(size));
    }
    *out = region < std::ssize(shared.regions) ? shared.regions[region]->data() : nullptr;
  });
}

int vfs_lock_slots(sqlite3_file* file, int first, int count, int flags) {
  VfsFile& mine = self(file);
  const Lock lock(mine.shared->mutex);
  auto& holders = mine.shared->holders;
  const bool exclusive = (flags & SQLITE_SHM_EXCLUSIVE) != 0;
  const bool unlocking = (flags & SQLITE_SHM_UNLOCK) != 0;
  const auto held = [&](int slot) { return (mine.locks_held >> slot & 1) != 0; };
  for (int slot = first; slot < first + count && !unlocking; ++slot) {
    if (!held(slot) && (exclusive ? holders[slot] != 0 : holders[slot] < 0)) return SQLITE_BUSY;
  }
  for (int slot = first; slot < first + count; ++slot) {
    if (held(slot) != unlocking) continue;
    mine.locks_held ^= 1U << slot;
    if (unlocking) {
      holders[slot] = std::max(holders[slot] - 1, 0);
    } else {
      holders[slot] = exclusive ? -1 : holders[slot] + 1;
    }
  }
  return SQLITE_OK;
}

constexpr sqlite3_io_methods kFileMethods{
    .iVersion = 2,
    .xClose =
        [](sqlite3_file* file) {
          std::destroy_at(&self(file));
          return SQLITE_OK;
        },
    .xRead = vfs_read,
    .xWrite = vfs_write,
    .xTruncate = vfs_truncate,
    .xSync = [](sqlite3_file* file, int) { return guarded([&] { self(file).file->sync(); }); },
    .xFileSize =
        [](sqlite3_file* file, sqlite3_int64* size) {
          const auto& opened = self(file).file;
          return guarded([&] { *size = opened ? static_cast<int64_t>(opened->size()) : 0; });
        },
    .xLock = [](sqlite3_file*, int) { return SQLITE_OK; },
    .xUnlock = [](sqlite3_file*, int) { return SQLITE_OK; },
    .xCheckReservedLock =
        [](sqlite3_file*, int* reserved) {
          *reserved = 0;
          return SQLITE_OK;
        },
    .xFileControl = [](sqlite3_file*, int, void*) { return SQLITE_NOTFOUND; },
    .xSectorSize = [](sqlite3_file*) { return SqliteVfs::kPageBytes; },
    .xDeviceCharacteristics = [](sqlite3_file*) { return SQLITE_IOCAP_POWERSAFE_OVERWRITE; },
    .xShmMap = vfs_map,
    .xShmLock = vfs_lock_slots,
    .xShmBarrier = [](sqlite3_file* file) { const Lock fence(self(file).shared->mutex); },
    .xShmUnmap = [](sqlite3_file*, int) { return SQLITE_OK; },
};

int vfs_open(sqlite3_vfs* vfs, const char* path, sqlite3_file* file, int flags, int* out_flags) {
  SqliteVfs::Shared& shared = shared_of(vfs);
  file->pMethods = nullptr;
  if (out_flags != nullptr) *out_flags = flags;
  const auto open = [&] {
    if (path == nullptr) fail(EINVAL, "the index uses no temporary files");
    const bool is_database = (flags & SQLITE_OPEN_MAIN_DB) != 0;
    std::unique_ptr<File> opened;
    if (!shared.read_only) {
      opened = shared.os->open(path, is_database ? Os::Open::write : Os::Open::create);
    } else if (is_database || shared.os->exists(path)) {
      opened = shared.os->open(path, Os::Open::read);
    }
    new (file) VfsFile{{&kFileMethods}, &shared, std::move(opened), is_database};
  };
  return guarded(open, SQLITE_CANTOPEN);
}

}  // namespace

SqliteVfs::SqliteVfs(Os& os, bool read_only) : shared_(std::make_unique<Shared>()) {
  // Allocation statistics would put every connection behind one mutex.
  [[maybe_unused]] static const int configured = sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
  static std::atomic<uint64_t> instances = 0;
  shared_->os = &os;
  shared_->read_only = read_only;
  shared_->name = fmt::format("ckptfs-{}", ++instances);

  // Randomness, sleep and the clock stay the default's.
  sqlite3_vfs& vfs = shared_->vfs = *sqlite3_vfs_find(nullptr);
  vfs.szOsFile = sizeof(VfsFile);
  vfs.mxPathname = 4096;
  vfs.zName = shared_->name.c_str();
  vfs.pAppData = shared_.get();
  vfs.xOpen = vfs_open;
  vfs.xDelete = [](sqlite3_vfs* owner, const char* path, int) {
    return guarded([&] {
      if (!shared_of(owner).read_only) shared_of(owner).os->remove(path);
    });
  };
  vfs.xAccess = [](sqlite3_vfs* owner, const char* path, int, int* found) {
    return guarded([&] { *found = shared_of(owner).os->exists(path) ? 1 : 0; });
  };
  vfs.xFullPathname = [](sqlite3_vfs*, const char* path, int size, char* out) {
    sqlite3_snprintf(size, out, "%s", path);
    return SQLITE_OK;
  };
  sqlite3_vfs_register(&vfs, 0);
}

SqliteVfs::~SqliteVfs() {
  sqlite3_vfs_unregister(&shared_->vfs);
}

const char* SqliteVfs::name() const {
  return shared_->name.c_str();
}

void SqliteVfs::keep_room(Room room) {
  *shared_->room.lock() = room;
}

SqliteVfs::Room SqliteVfs::room() const {
  return *shared_->room.lock();
}

void SqliteVfs::while_moving_pages(const std::function<void()>& change) {
  is_moving_pages = true;
  const std::shared_ptr<void> done(nullptr, [](void*) { is_moving_pages = false; });
  change();
}

std::optional<Error> SqliteVfs::take_failure() {
  return std::exchange(last_failure, std::nullopt);
}

}  // namespace ckptfs

#pragma once

// A remote's names are a log of what each node did to its tree. docs/format.md has the bytes.

#include <map>

#include "remote/records/digest.h"
#include "store/feed.h"
#include "store/file_view.h"

namespace ckptfs::remote {

inline constexpr uint64_t kLogRecordLimit = 256 * kMiB;

// Where a file record lies. Many records may share an object.
struct FileRef {
  Digest object;
  uint64_t offset = 0;
  uint64_t size = 0;  // 0 in format 1, where the record is the whole object

  Bytes serialize() const;
  static FileRef parse(ByteView bytes);
  auto operator<=>(const FileRef&) const = default;  // NOLINT(modernize-use-nullptr): misfires
};

// A FeedEntry as a remote holds it; see there for the fields that both have. Of several operations
// with one key, the one revised last stands.
struct Operation {
  // The numbers are part of the remote's format.
  enum class Kind : uint8_t {
    folder = 0,
    file = 1,
    link = 2,
    remove = 3,
    rename = 4,
    exchange = 5
  };

  uint64_t key = 0;
  Kind kind = Kind::folder;
  Time time = 0;
  uint64_t writer = 0;  // a store's id
  uint64_t base = 0;
  std::string path;
  std::string target;  // of a link or a rename

  Time saved = 0;
  Time revised = 0;
  uint32_t permissions = 0;
  Time mtime = 0;
  std::map<std::string, std::string> attributes;  // extended ones, of the user's namespace

  uint64_t size = 0;
  Flaw flaw = Flaw::none;
  // It is part of an unfinished overwrite, and so does not displace a finished file.
  bool yields = false;
  Digest digest;  // of the file's bytes; all zeros while it is open
  FileRef file;

  bool is_put() const { return kind <= Kind::link; }
  bool has_data() const { return kind == Kind::file && size > 0; }
  // With the type bits.
  uint32_t mode() const;
  bool has_bytes_of(const Operation& other) const;
  // Throws a damage error for anything that a tree could not hold.
  void require_valid() const;
  bool operator==(const Operation&) const = default;
};

// The permission bits that travel. A program from a remote must not run as whoever fetched it.
uint32_t travelling_permissions(uint32_t mode);

// One object of the log.
struct LogRecord {
  // The objects that were merged into this one. They no longer count, though they may still exist.
  std::vector<Digest> replaces;
  std::vector<Operation> operations;

  // Throws EFBIG for a record that parse() would refuse as too large.
  Bytes serialize() const;
  static LogRecord parse(ByteView bytes);
};

}  // namespace ckptfs::remote

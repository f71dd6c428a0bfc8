#pragma once

// The last thing that a push writes for a tag: the names that it adds. docs/format.md has the
// bytes.

#include <map>
#include <vector>

#include "base/os.h"
#include "remote/records/digest.h"

namespace ckptfs::remote {

inline constexpr uint64_t kTagRecordLimit = 32 * kMiB;

struct Entry {
  // The numbers are part of the remote's format.
  enum class Kind : uint8_t { removal = 0, folder = 1, file = 2, link = 3 };

  std::string path;  // from the tree's root
  Kind kind = Kind::removal;
  Digest version;  // equal for equal contents, whichever store they come from
  // The records whose entries for this path this one ends.
  std::vector<Digest> replaces;
  uint32_t permissions = 0;
  Time mtime = 0;
  uint64_t size = 0;
  Digest file;                                    // the file record, unless the size is 0
  std::string target;                             // of a link
  std::map<std::string, std::string> attributes;  // extended ones, of the user's namespace

  bool has_data() const { return kind == Kind::file && size > 0; }
};

struct TagRecord {
  std::string tag;  // the checkpoint, or the folder of loose files, that the entries make up
  Time pushed = 0;  // tells it from an equal record that has been ended
  std::vector<Entry> entries;

  Bytes serialize() const;
  // Throws a damage error for anything that a tree could not hold.
  static TagRecord parse(ByteView bytes);
};

// The version of anything but a file with data.
Digest version_without_data(const Entry& entry);

}  // namespace ckptfs::remote

#pragma once

#include "base/os.h"
#include "base/range_set.h"
#include "store/core/folder.h"

namespace ckptfs {

// What can be found out about a staging file that the kernel writes by itself. It borrows `file`,
// which must be a real one, open read-only, and this process's only descriptor of it. Thread-safe.
class LentFile {
 public:
  // Differs after a write, unless that changed no length and came in the same tick of the clock.
  struct Stamp {
    uint64_t size = 0;
    uint64_t allocated = 0;
    Time mtime = 0;
    bool operator==(const Stamp&) const = default;
  };
  enum class Users : uint8_t { none, readers, writers };

  explicit LentFile(const File& file) : file_(file) {}

  // Why files in the store's staging folder cannot be lent, or "". `accept` is shown one, and says
  // why the kernel refuses it, or "".
  static std::string obstacle(const StoreFolder& folder,
                              const std::function<std::string(int descriptor)>& accept);

  Stamp stamp() const;
  // Moves the file's time back a little, so that any later write changes the stamp.
  void backdate() const;
  // The file less its holes.
  RangeSet written() const;
  // Who else has it open or mapped. A mapping outlives the release of the file that it came from.
  Users users() const;

 private:
  bool can_lease(int kind) const;
  Range without_padding(Range data, uint64_t size) const;

  const File& file_;
};

}  // namespace ckptfs

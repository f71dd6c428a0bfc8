#pragma once

// Reed-Solomon parity for a file that never changes, kept apart from it. It mends any two sectors
// in a row, and in a file of 4 MiB or more any run of 64 KiB. docs/format.md has the bytes.
// Thread-safe.

#include <map>

#include "base/bytes.h"

namespace ckptfs {

inline constexpr uint64_t kSectorBytes = 4 * kKiB;
// Enough for a file of several GiB, which no pack or object reaches.
inline constexpr uint64_t kParityLimit = 32 * kMiB;

// `identity` tells the file from others, so that their parity is never applied to it.
Bytes make_parity(const ByteSource& file, uint64_t identity);

// What it takes to make a file whole again.
struct Mending {
  uint64_t size = 0;                  // that the file should have
  std::map<uint64_t, Bytes> sectors;  // the right bytes of damaged ones, by offset
  uint64_t lost_sectors = 0;          // damaged beyond what the parity can mend
  bool has_wrong_size = false;
  bool is_parity_whole = true;

  bool finds_damage() const { return !sectors.empty() || lost_sectors > 0 || has_wrong_size; }
};

// Reads all of `file`. A sector that cannot be read counts as damaged. Throws a damage error if the
// parity cannot be used at all.
Mending mend_by_parity(const ByteSource& file, ByteView parity, uint64_t identity);
bool is_whole_parity(ByteView parity, uint64_t identity);

// A damaged file as it will be once it is mended. It borrows both.
class MendedSource final : public ByteSource {
 public:
  MendedSource(const ByteSource& damaged, const Mending& mending)
      : damaged_(damaged), mending_(mending) {}
  uint64_t size() const override { return mending_.size; }
  void read(uint64_t offset, MutableBytes out) const override;

 private:
  const ByteSource& damaged_;
  const Mending& mending_;
};

}  // namespace ckptfs

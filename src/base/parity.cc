#include "base/parity.h"

#include <isa-l/erasure_code.h>

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"

namespace ckptfs {
namespace {

constexpr uint64_t kParityHeaderBytes = 16;  // the table's hash, the file's size
constexpr uint64_t kLongestStripe = 255;     // data and parity together, in GF(2^8)
constexpr uint64_t kSectorsOfLargeFile = 4 * kMiB / kSectorBytes;
// A run that starts in the middle of a sector touches one more.
constexpr uint64_t kLongRun = 64 * kKiB / kSectorBytes + 1;
constexpr uint64_t kShortRun = 2;
constexpr uint64_t kSectorsPerRead = 64;
constexpr size_t kTableBytesPerFactor = 32;  // as ec_init_tables() wants

uint32_t sector_checksum(ByteView sector) {
  return static_cast<uint32_t>(hash64(sector));
}

// Sector i is column i / stripes of stripe i % stripes, so a run of damage is spread over them all.
struct Stripes {
  explicit Stripes(uint64_t file_size)
      : size(file_size),
        sectors(divide_up(size, kSectorBytes)),
        width(std::min(size, kSectorBytes)) {
    const uint64_t run = std::min(sectors, sectors >= kSectorsOfLargeFile ? kLongRun : kShortRun);
    while (count * rows < run) count = divide_up(sectors, kLongestStripe - ++rows);
    columns = count > 0 ? divide_up(sectors, count) : 0;
  }

  uint64_t checksum_at(uint64_t sector) const { return kParityHeaderBytes + 4 * sector; }
  // Parity sectors are numbered stripe by stripe, and their checksums follow the file's.
  uint64_t parity_at(uint64_t number) const {
    return checksum_at(sectors + count * rows) + number * width;
  }
  uint64_t parity_bytes() const { return parity_at(count * rows); }
  uint64_t length_of(uint64_t sector) const {
    return std::min(kSectorBytes, size - sector * kSectorBytes);
  }

  const uint64_t size;
  const uint64_t sectors;
  const uint64_t width;  // of a parity sector; a shorter last sector is padded with zeros
  uint64_t count = 0;
  uint64_t rows = 0;  // parity sectors in each stripe
  uint64_t columns = 0;
};

// Adds multiples of one sector to several others.
class Multiplier {
 public:
  // `factors` has a row for each target and a column for each source.
  Multiplier(Bytes factors, uint64_t rows, uint64_t width)
      : rows_(static_cast<int>(rows)),
        columns_(static_cast<int>(factors.size() / std::max<uint64_t>(rows, 1))),
        padded_(width),
        tables_(kTableBytesPerFactor * factors.size()) {
    ec_init_tables(columns_, rows_, factors.data(), tables_.data());
  }

  // The targets lie back to back.
  void add(ByteView source, uint64_t column, uint8_t* targets) {
    copy_bytes(source, padded_.data());
    std::fill(padded_.begin() + std::ssize(source), padded_.end(), 0);
    std::vector<uint8_t*> starts(rows_);
    for (size_t row = 0; row < starts.size(); ++row) starts[row] = targets + row * padded_.size();
    ec_encode_data_update(static_cast<int>(padded_.size()), columns_, rows_,
                          static_cast<int>(column), tables_.data(), padded_.data(), starts.data());
  }

 private:
  const int rows_;
  const int columns_;
  Bytes padded_;
  Bytes tables_;
};

// Any square part of a Cauchy matrix can be inverted, so any parity sectors mend as many others.
Bytes cauchy_factors(const Stripes& stripes) {
  const uint64_t all_rows = stripes.columns + stripes.rows;
  Bytes matrix(all_rows * stripes.columns);
  if (matrix.empty()) return matrix;
  gf_gen_cauchy1_matrix(matrix.data(), static_cast<int>(all_rows),
                        static_cast<int>(stripes.columns));
  const ByteView below_identity = ByteView(matrix).last(stripes.rows * stripes.columns);
  return {below_identity.begin(), below_identity.end()};
}

uint64_t table_hash(ByteView parity, const Stripes& stripes, uint64_t identity) {
  return hash64(parity.first(stripes.parity_at(0)).subspan(8), identity);
}

Stripes checked_stripes(ByteView parity, uint64_t identity) {
  if (parity.size() >= kParityHeaderBytes) {
    const Stripes stripes(load<uint64_t>(&parity[8]));
    if (stripes.parity_bytes() == parity.size() &&
        table_hash(parity, stripes, identity) == load<uint64_t>(parity.data())) {
      return stripes;
    }
  }
  fail_damaged("the parity is damaged, or is that of another file");
}

// By number, whether each parity sector passes its checksum.
std::vector<bool> sound_parity_sectors(ByteView parity, const Stripes& stripes) {
  std::vector<bool> is_sound(stripes.count * stripes.rows);
  for (uint64_t number = 0; number < is_sound.size(); ++number) {
    is_sound[number] = sector_checksum(parity.subspan(stripes.parity_at(number), stripes.width)) ==
                       load<uint32_t>(&parity[stripes.checksum_at(stripes.sectors + number)]);
  }
  return is_sound;
}

bool try_read(const ByteSource& file, uint64_t offset, MutableBytes out) {
  if (offset + out.size() > file.size()) return false;
  try {
    file.read(offset, out);
    return true;
  } catch (const Error& error) {
    if (!error.is_unreadable()) throw;
    return false;
  }
}

// Calls visit(number, bytes) for each sector. The bytes are empty if they cannot be read.
template <typename Visit>
void for_each_sector(const ByteSource& file, const Stripes& stripes, const Visit& visit) {
  Buffer piece(kSectorsPerRead * kSectorBytes);
  for (uint64_t first = 0; first < stripes.sectors; first += kSectorsPerRead) {
    const uint64_t offset = first * kSectorBytes;
    const bool is_read =
        try_read(file, offset, piece.span().first(std::min(piece.size(), stripes.size - offset)));
    for (uint64_t i = first; i < std::min(first + kSectorsPerRead, stripes.sectors); ++i) {
      const MutableBytes sector =
          piece.span().subspan((i - first) * kSectorBytes, stripes.length_of(i));
      visit(i, is_read || try_read(file, i * kSectorBytes, sector) ? sector : ByteView());
    }
  }
}

// Returns the sectors in `lost` columns, back to back. With the sound sectors taken out of them,
// the parity sectors in `rows` are as many equations for those.
Bytes solve(const Stripes& stripes, ByteView remainders, const std::vector<uint64_t>& rows,
            const std::vector<uint64_t>& lost) {
  const Bytes factors = cauchy_factors(stripes);
  Bytes square;
  for (const uint64_t row : rows) {
    for (const uint64_t column : lost) square.push_back(factors[row * stripes.columns + column]);
  }
  Bytes inverse(square.size());
  gf_invert_matrix(square.data(), inverse.data(), static_cast<int>(lost.size()));
  Multiplier multiplier(std::move(inverse), lost.size(), stripes.width);
  Bytes solved(lost.size() * stripes.width);
  for (size_t i = 0; i < rows.size(); ++i) {
    multiplier.add(remainders.subspan(rows[i] * stripes.width, stripes.width), i, solved.data());
  }
  return solved;
}

}  // namespace

Bytes make_parity(const ByteSource& file, uint64_t identity) {
  const Stripes stripes(file.size());
  Bytes parity(stripes.parity_bytes());
  Multiplier multiplier(cauchy_factors(stripes), stripes.rows, stripes.width);
  for_each_sector(file, stripes, [&](uint64_t i, ByteView sector) {
    if (sector.empty()) fail(EIO, "byte {} cannot be read to make parity", i * kSectorBytes);
    store(&parity[stripes.checksum_at(i)], sector_checksum(sector));
    multiplier.add(sector, i / stripes.count,
                   &parity[stripes.parity_at(i % stripes.count * stripes.rows)]);
  });
  for (uint64_t number = 0; number < stripes.count * stripes.rows; ++number) {
    store(&parity[stripes.checksum_at(stripes.sectors + number)],
          sector_checksum(ByteView(parity).subspan(stripes.parity_at(number), stripes.width)));
  }
  store(&parity[8], stripes.size);
  store(parity.data(), table_hash(parity, stripes, identity));
  return parity;
}

bool is_whole_parity(ByteView parity, uint64_t identity) {
  try {
    const std::vector<bool> is_sound =
        sound_parity_sectors(parity, checked_stripes(parity, identity));
    return std::ranges::count(is_sound, false) == 0;
  } catch (const Error&) {
    return false;
  }
}

Mending mend_by_parity(const ByteSource& file, ByteView parity, uint64_t identity) {
  const Stripes stripes = checked_stripes(parity, identity);
  const auto is_right = [&](uint64_t i, ByteView sector) {
    return !sector.empty() &&
           sector_checksum(sector) == load<uint32_t>(&parity[stripes.checksum_at(i)]);
  };
  // Adding a sector a second time takes it out again.
  Bytes remainders(parity.begin(), parity.end());
  Multiplier multiplier(cauchy_factors(stripes), stripes.rows, stripes.width);
  std::map<uint64_t, std::vector<uint64_t>> lost_columns;
  for_each_sector(file, stripes, [&](uint64_t i, ByteView sector) {
    const uint64_t stripe = i % stripes.count;
    if (!is_right(i, sector)) return lost_columns[stripe].push_back(i / stripes.count);
    multiplier.add(sector, i / stripes.count,
                   &remainders[stripes.parity_at(stripe * stripes.rows)]);
  });

  const std::vector<bool> is_sound = sound_parity_sectors(parity, stripes);
  Mending mending{.size = stripes.size,
                  .has_wrong_size = file.size() != stripes.size,
                  .is_parity_whole = std::ranges::count(is_sound, false) == 0};
  for (const auto& [stripe, lost] : lost_columns) {
    mending.lost_sectors += lost.size();
    std::vector<uint64_t> rows;
    for (uint64_t row = 0; row < stripes.rows && rows.size() < lost.size(); ++row) {
      if (is_sound[stripe * stripes.rows + row]) rows.push_back(row);
    }
    if (rows.size() < lost.size()) continue;
    const Bytes solved =
        solve(stripes, ByteView(remainders).subspan(stripes.parity_at(stripe * stripes.rows)), rows,
              lost);
    for (size_t n = 0; n < lost.size(); ++n) {
      const uint64_t i = lost[n] * stripes.count + stripe;
      const ByteView sector = ByteView(solved).subspan(n * stripes.width, stripes.length_of(i));
      if (!is_right(i, sector)) continue;
      mending.sectors[i * kSectorBytes].assign(sector.begin(), sector.end());
      --mending.lost_sectors;
    }
  }
  return mending;
}

void MendedSource::read(uint64_t offset, MutableBytes out) const {
  if (offset > size() || out.size() > size() - offset) fail_damaged("a mended file ends early");
  while (!out.empty()) {
    const auto next = mending_.sectors.lower_bound(offset - offset % kSectorBytes);
    size_t count = out.size();
    if (next != mending_.sectors.end() && next->first <= offset) {
      const ByteView rest = ByteView(next->second).subspan(offset - next->first);
      count = std::min(count, rest.size());
      copy_bytes(rest.first(count), out.data());
    } else {
      if (next != mending_.sectors.end()) count = std::min(count, next->first - offset);
      damaged_.read(offset, out.first(count));
    }
    offset += count;
    out = out.subspan(count);
  }
}

}  // namespace ckptfs

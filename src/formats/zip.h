#pragma once

#include <optional>
#include <string>

#include "base/bytes.h"

namespace ckptfs::formats {

inline constexpr uint64_t kMaxZipDirectory = 32 * kMiB;  // about 400,000 entries
inline constexpr size_t kMaxZipsInFile = 500'000;

// All offsets below count from the start of the file, wherever in it the archive starts.
// The functions throw a damage error for nonsense and EFBIG past a limit, and are thread-safe.

struct ZipArchive {
  uint64_t begin = 0;
  uint64_t directory = 0;
  uint64_t directory_size = 0;
  uint64_t end = 0;
};

struct ZipEntry {
  std::string name;
  bool is_plain = true;  // neither compressed nor encrypted
  uint64_t stored_size = 0;
  uint64_t header = 0;
  uint64_t directory_crc = 0;  // where the directory has its CRC-32
};

// The archives that lie back to back from the start of a file.
struct ZipChain {
  std::vector<ZipArchive> archives;
  bool truncated = false;  // the last one was begun but not finished, and is not listed
};

bool is_zip(ByteView head);
// The name of the first entry, or as much of it as `head` has.
std::string_view first_zip_name(ByteView head);

ZipChain find_zips(const ByteSource& file);
// The archive whose last byte is just before `end`.
std::optional<ZipArchive> zip_ending_at(const ByteSource& file, uint64_t end);
std::vector<ZipEntry> zip_entries(const ByteSource& file, const ZipArchive& archive);

// Where an entry's stored_size bytes start.
uint64_t zip_data_offset(const ByteSource& file, const ZipArchive& archive, const ZipEntry& entry);
// Every place that holds the entry's CRC-32, as four little-endian bytes.
std::vector<uint64_t> zip_crc_offsets(const ByteSource& file, const ZipArchive& archive,
                                      const ZipEntry& entry);

}  // namespace ckptfs::formats

#include "formats/zip.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/findings.h"
#include "formats/saturating.h"

namespace ckptfs::formats {
namespace {

constexpr std::string_view kLocalMagic = "PK\3\4";
constexpr std::string_view kDirectoryMagic = "PK\1\2";
constexpr std::string_view kEndMagic = "PK\5\6";
constexpr std::string_view kEnd64Magic = "PK\6\6";
constexpr std::string_view kLocatorMagic = "PK\6\7";
constexpr std::string_view kDescriptorMagic = "PK\7\10";

// The sizes of the records' fixed parts.
constexpr uint64_t kLocalSize = 30;
constexpr uint64_t kDirectoryEntrySize = 46;
constexpr uint64_t kEndSize = 22;
constexpr uint64_t kEnd64Size = 56;
constexpr uint64_t kLocatorSize = 20;

constexpr uint16_t kEncryptedFlag = 1;
constexpr uint16_t kDescriptorFlag = 8;

Bytes zip_bytes(const ByteSource& file, uint64_t offset, uint64_t size) {
  Bytes bytes(size);
  file.read(offset, bytes);
  return bytes;
}

// The archive whose end record, which the caller has recognized, starts at `offset`.
std::optional<ZipArchive> archive_with_end(const ByteSource& file, uint64_t offset,
                                           ByteView record) {
  uint64_t size = load<uint32_t>(&record[12]);
  uint64_t start = load<uint32_t>(&record[16]);
  const uint64_t end = offset + kEndSize + load<uint16_t>(&record[20]);
  if (offset >= kEnd64Size + kLocatorSize) {
    const Bytes wide =
        zip_bytes(file, offset - kEnd64Size - kLocatorSize, kEnd64Size + kLocatorSize);
    if (text_of(wide).starts_with(kEnd64Magic) &&
        text_of(wide).substr(kEnd64Size).starts_with(kLocatorMagic)) {
      size = load<uint64_t>(&wide[40]);
      start = load<uint64_t>(&wide[48]);
      offset -= wide.size();
    }
  }
  if (saturating_add(start, size) > offset) return std::nullopt;
  return ZipArchive{offset - size - start, offset - size, size, end};
}

// The last archive that ends near `end`: at it exactly, or else anywhere before it.
std::optional<ZipArchive> search_for_end(const ByteSource& file, uint64_t end, uint64_t reach,
                                         bool exactly) {
  const uint64_t first = end - std::min(end, kEndSize + reach);
  const Bytes tail = zip_bytes(file, first, end - first);
  for (size_t at = tail.size(); at >= kEndSize; --at) {
    const ByteView record = ByteView(tail).subspan(at - kEndSize, kEndSize);
    if (!text_of(record).starts_with(kEndMagic)) continue;
    const auto archive = archive_with_end(file, first + at - kEndSize, record);
    if (archive && (exactly ? archive->end == end : archive->end <= end)) return archive;
  }
  return std::nullopt;
}

// Numbers too large for their fields follow in an extra field, in this order.
void widen_fields(ByteView extra, std::initializer_list<uint64_t*> fields) {
  constexpr uint16_t kZip64Tag = 1;
  while (extra.size() >= 4) {
    ByteView body = extra.subspan(4, std::min<size_t>(load<uint16_t>(&extra[2]), extra.size() - 4));
    const bool is_zip64 = load<uint16_t>(extra.data()) == kZip64Tag;
    extra = extra.subspan(4 + body.size());
    if (!is_zip64) continue;
    for (uint64_t* field : fields) {
      if (*field != UINT32_MAX || body.size() < sizeof(uint64_t)) continue;
      *field = load<uint64_t>(body.data());
      body = body.subspan(sizeof(uint64_t));
    }
    return;
  }
}

// Takes one entry off the front of `rest`, which ends where the directory does.
ZipEntry take_entry(ByteView& rest, const ZipArchive& archive) {
  if (rest.size() < kDirectoryEntrySize || !text_of(rest).starts_with(kDirectoryMagic)) {
    fail_damaged("its zip directory is damaged");
  }
  const size_t name_size = load<uint16_t>(&rest[28]);
  const size_t extra_size = load<uint16_t>(&rest[30]);
  const size_t size = kDirectoryEntrySize + name_size + extra_size + load<uint16_t>(&rest[32]);
  if (size > rest.size()) fail_damaged("its zip directory is damaged");
  ZipEntry entry{.name = std::string(text_of(rest.subspan(kDirectoryEntrySize, name_size))),
                 .is_plain = load<uint16_t>(&rest[10]) == 0 &&
                             (load<uint16_t>(&rest[8]) & kEncryptedFlag) == 0,
                 .stored_size = load<uint32_t>(&rest[20]),
                 .header = load<uint32_t>(&rest[42]),
                 .directory_crc = archive.directory + archive.directory_size - rest.size() + 16};
  uint64_t full_size = load<uint32_t>(&rest[24]);
  widen_fields(rest.subspan(kDirectoryEntrySize + name_size, extra_size),
               {&full_size, &entry.stored_size, &entry.header});
  entry.header = saturating_add(entry.header, archive.begin);
  rest = rest.subspan(size);
  return entry;
}

}  // namespace

bool is_zip(ByteView head) {
  return text_of(head).starts_with(kLocalMagic);
}

std::string_view first_zip_name(ByteView head) {
  if (head.size() < kLocalSize) return {};
  return text_of(head).substr(kLocalSize, load<uint16_t>(&head[26]));
}

std::optional<ZipArchive> zip_ending_at(const ByteSource& file, uint64_t end) {
  // Few archives end with a comment, so the short search nearly always does.
  const auto archive = search_for_end(file, end, 0, true);
  return archive ? archive : search_for_end(file, end, UINT16_MAX, true);
}

ZipChain find_zips(const ByteSource& file) {
  ZipChain chain;
  auto archive = zip_ending_at(file, file.size());
  if (!archive) archive = search_for_end(file, file.size(), UINT16_MAX, false);
  while (archive) {
    if (chain.archives.size() == kMaxZipsInFile) {
      fail(EFBIG, "it holds over the limit of {} zip archives", kMaxZipsInFile);
    }
    chain.archives.push_back(*archive);
    if (archive->begin == 0) break;
    archive = search_for_end(file, archive->begin, 0, true);
  }
  // An end record that does not lead back to the start is only data of an unfinished archive.
  if (!archive) return {.truncated = true};
  std::ranges::reverse(chain.archives);
  const uint64_t end = chain.archives.back().end;
  const Bytes rest = zip_bytes(file, end, std::min(file.size() - end, kLocalMagic.size()));
  chain.truncated = !rest.empty() && kLocalMagic.starts_with(text_of(rest));
  return chain;
}

std::vector<ZipEntry> zip_entries(const ByteSource& file, const ZipArchive& archive) {
  if (archive.directory_size > kMaxZipDirectory) {
    fail(EFBIG, "its zip directory is over the limit of {}", format_size(kMaxZipDirectory));
  }
  const Bytes directory = zip_bytes(file, archive.directory, archive.directory_size);
  std::vector<ZipEntry> entries;
  for (ByteView rest = directory; !rest.empty();) entries.push_back(take_entry(rest, archive));
  return entries;
}

uint64_t zip_data_offset(const ByteSource& file, const ZipArchive& archive, const ZipEntry& entry) {
  if (saturating_add(entry.header, kLocalSize) <= archive.directory) {
    const Bytes header = zip_bytes(file, entry.header, kLocalSize);
    const uint64_t data =
        entry.header + kLocalSize + load<uint16_t>(&header[26]) + load<uint16_t>(&header[28]);
    if (is_zip(header) && saturating_add(data, entry.stored_size) <= archive.directory) return data;
  }
  fail_damaged("the zip entry {} is not where the directory says", quoted_name(entry.name));
}

std::vector<uint64_t> zip_crc_offsets(const ByteSource& file, const ZipArchive& archive,
                                      const ZipEntry& entry) {
  const uint64_t data_end = zip_data_offset(file, archive, entry) + entry.stored_size;
  const Bytes header = zip_bytes(file, entry.header, kLocalSize);
  const bool has_descriptor = (load<uint16_t>(&header[6]) & kDescriptorFlag) != 0;
  std::vector<uint64_t> offsets;
  if (!has_descriptor || load<uint32_t>(&header[14]) != 0) offsets.push_back(entry.header + 14);
  if (has_descriptor) {
    const bool has_magic =
        text_of(zip_bytes(file, data_end, kDescriptorMagic.size())) == kDescriptorMagic;
    offsets.push_back(data_end + (has_magic ? kDescriptorMagic.size() : 0));
  }
  offsets.push_back(entry.directory_crc);
  return offsets;
}

}  // namespace ckptfs::formats

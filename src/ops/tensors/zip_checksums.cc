#include "ops/tensors/zip_checksums.h"

#include <zlib.h>

#include <algorithm>
#include <array>

#include "formats/zip.h"

namespace ckptfs::ops {
namespace {

bool is_zip_format(std::string_view format) {
  return format == "torch" || format == "torch-dcp" || format == "npz" || format == "zip";
}

uint32_t crc_of_range(Handle& file, Range range, const std::function<void(uint64_t)>& reached) {
  uLong crc = crc32_z(0, nullptr, 0);
  for (uint64_t offset = range.begin; offset < range.end; offset += kMiB) {
    for (const Slice& slice : file.read(offset, std::min(kMiB, range.end - offset))) {
      crc = crc32_z(crc, slice.bytes.data(), slice.bytes.size());
    }
    reached(offset);
  }
  return static_cast<uint32_t>(crc);
}

}  // namespace

void update_zip_checksums(const FileView& original, const RangeSet& changed, Handle& edited,
                          const Progress& progress) {
  if (!is_zip_format(original.layout()->format)) return;
  const auto reached = [&](uint64_t offset) {
    if (progress) progress(offset, original.size());
  };
  for (const formats::ZipArchive& archive : formats::find_zips(original).archives) {
    if (changed.inside({archive.begin, archive.end}).empty()) continue;
    for (const formats::ZipEntry& entry : formats::zip_entries(original, archive)) {
      const uint64_t begin = formats::zip_data_offset(original, archive, entry);
      const Range data{begin, begin + entry.stored_size};
      if (data.size() == 0 || changed.inside(data).empty()) continue;
      std::array<uint8_t, sizeof(uint32_t)> crc{};
      store(crc.data(), crc_of_range(edited, data, reached));
      for (const uint64_t place : formats::zip_crc_offsets(original, archive, entry)) {
        edited.write(place, crc);
      }
    }
  }
}

}  // namespace ckptfs::ops

#include "ops/tensors/edited_file.h"

#include <zlib.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "formats/findings.h"
#include "formats/reader.h"
#include "formats/zip.h"
#include "ops/tensors/storage.h"
#include "vfs/tree.h"

namespace ckptfs::ops {
namespace {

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

// Brings the CRC-32 of each zip entry that overlaps `changed` up to date. `original` is the file
// before those bytes were changed, and may hold several archives. Does nothing for other formats.
void update_zip_checksums(const FileView& original, const RangeSet& changed, Handle& edited,
                          const Progress& progress) {
  if (original.layout()->format.empty() || !formats::is_zip(formats::head_of(original))) return;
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

// Changes that lie this close are patched in one write, which keeps the file's list of edits short.
constexpr uint64_t kPatchGap = 4 * kKiB;
constexpr uint64_t kLargestPatch = kMiB;

uint64_t file_offset_of(const formats::Tensor& tensor, uint64_t element) {
  uint64_t steps = tensor.strides.empty() ? element : 0;
  for (size_t axis = tensor.strides.size(); axis-- > 0;) {
    steps += element % tensor.shape[axis] * tensor.strides[axis];
    element /= tensor.shape[axis];
  }
  return tensor.offset + steps * size_of(tensor.dtype);
}

}  // namespace

EditedFile::EditedFile(const TagFile& original, std::unique_ptr<Handle> copy)
    : original_(original), copy_(std::move(copy)) {
  std::vector<TagTensor> tensors;
  for (const formats::Tensor& tensor : original.layout->tensors) {
    tensors.push_back({&original, &tensor});
  }
  for (const std::vector<size_t>& group : overlapping_groups(tensors)) {
    for (const size_t i : group) overlapping_.insert(tensors[i].tensor);
  }
}

void EditedFile::write(const formats::Tensor& tensor, uint64_t first, ByteView before,
                       ByteView after) {
  {
    const Lock lock(mutex_);
    touched_.add({tensor.offset, tensor.offset + tensor.span()});
  }
  if (tensor.strides.empty() && !overlapping_.contains(&tensor)) {
    size_t begin = 0;
    size_t end = after.size();
    while (begin < end && before[begin] == after[begin]) ++begin;
    while (begin < end && before[end - 1] == after[end - 1]) --end;
    copy_->write(file_offset_of(tensor, first) + begin, after.subspan(begin, end - begin));
    return;
  }
  const uint64_t width = size_of(tensor.dtype);
  std::vector<Change> changes;
  for (uint64_t at = 0, element = first; at < after.size(); at += width, ++element) {
    if (same_bytes(before.subspan(at, width), after.subspan(at, width))) continue;
    changes.push_back({file_offset_of(tensor, element), at});
  }
  if (!tensor.strides.empty()) std::ranges::sort(changes, {}, &Change::offset);
  for (auto begin = changes.begin(); begin != changes.end();) {
    auto end = begin + 1;
    while (end != changes.end() && end->offset - (end - 1)->offset <= kPatchGap &&
           end->offset - begin->offset < kLargestPatch) {
      ++end;
    }
    patch(tensor, {begin, end}, before, after);
    begin = end;
  }
}

void EditedFile::patch(const formats::Tensor& tensor, std::span<const Change> changes,
                       ByteView before, ByteView after) {
  const uint64_t width = size_of(tensor.dtype);
  const uint64_t start = changes.front().offset;
  Buffer window(changes.back().offset + width - start);
  const Lock lock(mutex_);
  copy_slices(copy_->read(start, window.size()), window.span());
  for (const Change& change : changes) {
    const MutableBytes present = window.span().subspan(change.offset - start, width);
    const ByteView wanted = after.subspan(change.position, width);
    if (!same_bytes(present, before.subspan(change.position, width)) &&
        !same_bytes(present, wanted)) {
      fail_conflict(tensor, change.offset);
    }
    copy_bytes(wanted, present.data());
  }
  copy_->write(start, window.view());
}

void EditedFile::fail_conflict(const formats::Tensor& tensor, uint64_t offset) const {
  const std::vector<formats::Tensor>& all = original_.layout->tensors;
  const auto other = std::ranges::find_if(all, [&](const formats::Tensor& candidate) {
    return &candidate != &tensor && candidate.offset <= offset &&
           offset < candidate.offset + candidate.span();
  });
  fail(EINVAL, "{} in {} shares its storage {}, so they cannot take different values",
       formats::quoted_name(tensor.name), original_.path,
       other == all.end() ? "among its own elements" : "with " + formats::quoted_name(other->name));
}

void EditedFile::finish(const Progress& progress) {
  const Lock lock(mutex_);
  update_zip_checksums(*original_.view, touched_, *copy_, progress);
  copy_->flush();
  copy_.reset();
}

}  // namespace ckptfs::ops

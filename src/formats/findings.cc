#include "formats/findings.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "formats/saturating.h"

namespace ckptfs::formats {
namespace {

uint64_t footprint_of(const Tensor& tensor) {
  uint64_t bytes = sizeof(Tensor) + tensor.name.size() + tensor.foreign_type.size() +
                   sizeof(uint64_t) * (tensor.shape.size() + tensor.strides.size());
  for (const Key& key : tensor.path) bytes += sizeof(Key) + key.text.size();
  return bytes;
}

bool has_sound_shape(const Tensor& tensor) {
  if (tensor.shape.size() > kMaxRank) return false;
  if (!tensor.strides.empty() && tensor.strides.size() != tensor.shape.size()) return false;
  // Zeros are left out, or they would hide absurd extents beside them.
  uint64_t product = 1;
  for (const uint64_t extent : tensor.shape) {
    product = saturating_multiply(product, std::max<uint64_t>(extent, 1));
  }
  return product <= kMaxElements;
}

Region region_of(const Tensor& tensor) {
  const bool has_rows = tensor.shape.size() >= 2 && tensor.strides.empty();
  return {tensor.name, tensor.dtype, tensor.offset, tensor.span(),
          has_rows ? tensor.elements() / tensor.shape[0] : 0};
}

// Of regions that overlap, the earliest stays, then the largest, then the first found.
void sort_and_drop_overlaps(std::vector<Region>& regions) {
  std::stable_sort(regions.begin(), regions.end(), [](const Region& a, const Region& b) {
    return a.offset != b.offset ? a.offset < b.offset : a.size > b.size;
  });
  size_t kept = 0;
  uint64_t end = 0;
  for (Region& region : regions) {
    if (region.offset < end) continue;
    end = region.offset + region.size;
    std::swap(regions[kept++], region);
  }
  regions.resize(kept);
}

bool touches_any(std::span<const Region> sorted, const Tensor& tensor) {
  const auto next = std::partition_point(sorted.begin(), sorted.end(), [&](const Region& region) {
    return region.offset + region.size <= tensor.offset;
  });
  return next != sorted.end() && next->offset < tensor.offset + tensor.span();
}

}  // namespace

std::string quoted_name(std::string_view name) {
  constexpr size_t kShown = 200;
  return fmt::format("'{}{}'", printable(name.substr(0, kShown)),
                     name.size() > kShown ? "..." : "");
}

bool is_row_major(const Tensor& tensor) {
  if (tensor.elements() == 0) return true;
  uint64_t expected = 1;
  for (size_t axis = tensor.strides.size(); axis-- > 0;) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != expected) return false;
    expected *= tensor.shape[axis];
  }
  return true;
}

bool Findings::add(Tensor tensor) {
  if (!has_sound_shape(tensor)) {
    note_problem(
        fmt::format("{} has over {} dimensions or {} elements, or strides that do not match",
                    quoted_name(tensor.name), kMaxRank, kMaxElements));
    return false;
  }
  if (is_row_major(tensor)) tensor.strides.clear();
  if (!fits(tensor.name, tensor.offset, tensor.span())) return false;
  charge(footprint_of(tensor));
  layout_.tensors.push_back(std::move(tensor));
  return true;
}

void Findings::add(Region storage) {
  storage.size -= storage.size % size_of(storage.dtype);
  if (storage.size == 0 || !fits(storage.name, storage.offset, storage.size)) return;
  charge(sizeof(Region) + storage.name.size());
  keep(std::move(storage));
}

void Findings::note_problem(std::string_view problem) {
  if (layout_.problem.empty()) layout_.problem = problem;
}

void Findings::note_truncated(std::string_view problem) {
  layout_.truncated = true;
  note_problem(problem);
}

Layout Findings::finish() && {
  std::vector<Region>& regions = layout_.regions;
  sort_and_drop_overlaps(regions);
  const size_t storages = regions.size();
  for (const Tensor& tensor : layout_.tensors) {
    if (tensor.elements() != 0 && !touches_any({regions.data(), storages}, tensor)) {
      keep(region_of(tensor));
    }
  }
  sort_and_drop_overlaps(regions);
  return std::move(layout_);
}

// The store finds a region's base by name, so a name that is taken gets a count.
void Findings::keep(Region region) {
  const std::string name = region.name;
  uint64_t& uses = uses_by_name_hash_[hash64(name)];
  while (++uses > 1) {
    region.name = fmt::format("{}#{}", name, uses);
    if (uses_by_name_hash_.try_emplace(hash64(region.name), 1).second) break;
  }
  layout_.regions.push_back(std::move(region));
}

bool Findings::fits(std::string_view name, uint64_t offset, uint64_t size) {
  if (saturating_add(offset, size) <= file_size_) return true;
  note_truncated(fmt::format("the file ends before the end of {}", quoted_name(name)));
  return false;
}

void Findings::charge(uint64_t bytes) {
  table_bytes_ += bytes;
  if (table_bytes_ > kMaxTableBytes) {
    fail(EFBIG, "its table of tensors is over the limit of {}", format_size(kMaxTableBytes));
  }
}

}  // namespace ckptfs::formats

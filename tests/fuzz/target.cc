#include "fuzz/target.h"

#include <filesystem>
#include <set>

#include "formats/findings.h"
#include "support/files.h"

namespace ckptfs::fuzz {

std::vector<Target> all_targets() {
  std::vector<Target> all;
  for (const auto& group :
       {format_targets(), record_targets(), codec_targets(), update_targets(), remote_targets()}) {
    all.insert(all.end(), group.begin(), group.end());
  }
  return all;
}

void require(bool kept, const char* promise) {
  if (!kept) throw std::logic_error(fmt::format("broken promise: {}", promise));
}

bool is_undamaged(const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const Error& error) {
    if (!error.is_damage()) throw;
    return false;
  }
}

void check_places(const formats::Layout& layout, uint64_t file_size) {
  const auto is_inside = [&](uint64_t offset, uint64_t size) {
    return offset <= file_size && size <= file_size - offset;
  };
  for (const formats::Tensor& tensor : layout.tensors) {
    require(tensor.shape.size() <= formats::kMaxRank, "a tensor's rank is within the limit");
    require(tensor.strides.empty() || tensor.strides.size() == tensor.shape.size(),
            "each axis has a stride, or none has");
    require(tensor.elements() <= formats::kMaxElements, "a tensor's size is within the limit");
    require(is_inside(tensor.offset, tensor.span()), "a tensor lies inside its file");
    for (const formats::Key& key : tensor.path) {
      require(key.kind <= formats::Key::Kind::position, "a key is of a known kind");
    }
  }
  uint64_t end = 0;
  for (const formats::Region& region : layout.regions) {
    require(region.offset >= end, "regions are in order and disjoint");
    require(is_inside(region.offset, region.size), "a region lies inside its file");
    require(region.size != 0 && region.size % size_of(region.dtype) == 0,
            "a region holds whole elements");
    end = region.offset + region.size;
  }
}

std::vector<Bytes> small_fixtures() {
  std::set<std::string> paths;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(CKPTFS_FIXTURES)) {
    if (entry.is_regular_file() && entry.file_size() <= 16 * kKiB) paths.insert(entry.path());
  }
  std::vector<Bytes> files;
  files.reserve(paths.size());
  for (const std::string& path : paths) files.push_back(test::read_file(path));
  return files;
}

}  // namespace ckptfs::fuzz

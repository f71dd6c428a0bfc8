#include "ops/tensors/storage.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

namespace ckptfs::ops {
namespace {

using ViewKey =
    std::tuple<const TagFile*, uint64_t, DType, std::vector<uint64_t>, std::vector<uint64_t>>;

ViewKey view_key_of(const TagTensor& view) {
  const formats::Tensor& tensor = *view.tensor;
  // Without strides, the shape does not affect the order of the elements.
  return {view.file, tensor.offset, tensor.dtype, tensor.strides,
          tensor.strides.empty() ? std::vector<uint64_t>{tensor.elements()} : tensor.shape};
}

uint64_t span_end_of(const TagTensor& view) {
  return view.tensor->offset + view.tensor->span();
}

// Whether it has each element of its span exactly once, in whatever order.
bool fills_its_span(const formats::Tensor& tensor) {
  std::vector<std::pair<uint64_t, uint64_t>> axes;
  for (size_t axis = 0; axis < tensor.strides.size(); ++axis) {
    if (tensor.shape[axis] > 1) axes.emplace_back(tensor.strides[axis], tensor.shape[axis]);
  }
  std::ranges::sort(axes);
  uint64_t expected = 1;
  for (const auto& [stride, extent] : axes) {
    if (stride != expected) return false;
    expected *= extent;
  }
  return true;
}

// For each tensor, the index of the first that is the same view; mostly its own.
std::vector<size_t> first_same_views(std::span<const TagTensor> tensors) {
  std::vector<size_t> firsts(tensors.size());
  std::iota(firsts.begin(), firsts.end(), 0);
  for (const std::vector<size_t>& group : overlapping_groups(tensors)) {
    std::map<ViewKey, size_t> seen;
    for (const size_t i : group) firsts[i] = seen.emplace(view_key_of(tensors[i]), i).first->second;
  }
  return firsts;
}

}  // namespace

bool is_same_view(const TagTensor& a, const TagTensor& b) {
  return view_key_of(a) == view_key_of(b);
}

std::vector<size_t> storage_owners(std::span<const TagTensor> tensors) {
  std::vector<size_t> owners = first_same_views(tensors);
  for (std::vector<size_t>& group : overlapping_groups(tensors)) {
    // Whatever can hold a tensor comes before it.
    std::ranges::stable_sort(group, {}, [&](size_t i) {
      const formats::Tensor& tensor = *tensors[i].tensor;
      return std::tuple(tensor.offset, ~tensor.span(), !fills_its_span(tensor),
                        !tensor.strides.empty());
    });
    std::map<DType, size_t> widest;
    for (const size_t i : group) {
      const formats::Tensor& tensor = *tensors[i].tensor;
      const auto cover = widest.find(tensor.dtype);
      if (cover != widest.end() && span_end_of(tensors[i]) <= span_end_of(tensors[cover->second])) {
        owners[i] = cover->second;
      } else if (fills_its_span(tensor)) {
        widest[tensor.dtype] = i;
      }
    }
  }
  return owners;
}

std::vector<std::vector<size_t>> overlapping_groups(std::span<const TagTensor> tensors) {
  std::map<const TagFile*, std::vector<size_t>> by_file;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].tensor->elements() != 0) by_file[tensors[i].file].push_back(i);
  }
  std::vector<std::vector<size_t>> groups;
  for (auto& [file, members] : by_file) {
    std::ranges::sort(members, {}, [&](size_t i) { return tensors[i].tensor->offset; });
    for (auto begin = members.begin(); begin != members.end();) {
      auto next = begin + 1;
      for (uint64_t end = span_end_of(tensors[*begin]);
           next != members.end() && tensors[*next].tensor->offset < end; ++next) {
        end = std::max(end, span_end_of(tensors[*next]));
      }
      if (next - begin > 1) std::ranges::sort(groups.emplace_back(begin, next));
      begin = next;
    }
  }
  return groups;
}

}  // namespace ckptfs::ops

#include "vfs/virtual/parameter_file.h"

#include <algorithm>

#include "base/error.h"
#include "base/recent_values.h"
#include "formats/elements.h"
#include "formats/npy_header.h"
#include "formats/safetensors.h"
#include "formats/widen.h"

namespace ckptfs {
namespace {

// Any part of a transposed tensor needs all of its blocks, so strided tensors are gathered in
// windows much larger than a request. All files share a few, which bounds their memory.
constexpr uint64_t kGatherWindow = 8 * kMiB;
constexpr size_t kKeptWindows = 4;

struct WindowKey {
  std::shared_ptr<const formats::Tensor> tensor;
  uint64_t identity;
  uint64_t begin;

  bool operator==(const WindowKey&) const = default;
};

RecentValues<WindowKey, Buffer>& gathered_windows() {
  static RecentValues<WindowKey, Buffer> windows(kKeptWindows);
  return windows;
}

Slice header_for(formats::Tensor tensor, ParameterFormat format) {
  if (tensor.name == formats::kSafetensorsMetadataKey) tensor.name.replace(0, 1, "%5F");
  const Bytes header = format == ParameterFormat::npy
                           ? formats::npy_header(formats::npy_type_for(tensor.dtype), tensor.shape)
                           : formats::safetensors_header({&tensor, 1});
  Buffer buffer(header.size());
  std::ranges::copy(header, buffer.data());
  return slice_of(std::move(buffer));
}

class ParameterFile final : public VirtualNode {
 public:
  ParameterFile(TensorSource source, size_t index, ParameterFormat format)
      : source_(std::move(source)),
        tensor_(source_.layout, &source_.layout->tensors.at(index)),
        shown_type_(format == ParameterFormat::npy ? formats::npy_type_for(tensor_->dtype)
                                                   : tensor_->dtype),
        header_(header_for(*tensor_, format)),
        ahead_(tensor_->offset + tensor_->span()) {}

  bool is_directory() const override { return false; }
  Ino source() const override { return source_.ino; }
  uint64_t version() const override { return source_.identity; }
  uint64_t size() const override {
    return header_.bytes.size() + tensor_->elements() * size_of(shown_type_);
  }

  Slices read(uint64_t offset, uint64_t wanted) const override {
    if (offset >= size() || wanted == 0) return {};
    const uint64_t end = offset + std::min(wanted, size() - offset);
    const uint64_t header_size = header_.bytes.size();
    Slices slices;
    if (end > header_size)
      slices = shown_bytes({std::max(offset, header_size) - header_size, end - header_size});
    if (offset < header_size) {
      slices.insert(
          slices.begin(),
          {header_.owner, header_.bytes.subspan(offset, std::min(end, header_size) - offset)});
    }
    return slices;
  }

 private:
  // These ranges count from the first of the row-major values.
  Slices shown_bytes(Range range) const {
    if (shown_type_ == tensor_->dtype) return stored_bytes(range);
    const uint64_t width = size_of(tensor_->dtype);
    const Range elements{range.begin / sizeof(float), divide_up(range.end, sizeof(float))};
    // A slice may end inside an element, so they are joined first.
    Buffer narrow(elements.size() * width);
    copy_slices(stored_bytes({elements.begin * width, elements.end * width}), narrow.span());
    Buffer wide(elements.size() * sizeof(float));
    formats::widen_to_f32(tensor_->dtype, narrow.view(), wide.span());
    Slice slice = slice_of(std::move(wide));
    slice.bytes = slice.bytes.subspan(range.begin % sizeof(float), range.size());
    return {slice};
  }

  Slices stored_bytes(Range range) const {
    check_unchanged();
    Slices slices =
        tensor_->strides.empty()
            ? source_.view->read_slices(tensor_->offset + range.begin, range.size(), &ahead_)
            : gathered_bytes(range);
    check_unchanged();
    return slices;
  }

  Slices gathered_bytes(Range range) const {
    Slices slices;
    while (range.size() > 0) {
      const uint64_t skipped = range.begin % kGatherWindow;
      const std::shared_ptr<const Buffer> window = window_at(range.begin - skipped);
      const uint64_t taken = std::min(range.size(), window->size() - skipped);
      slices.push_back({window, window->view().subspan(skipped, taken)});
      range.begin += taken;
    }
    return slices;
  }

  std::shared_ptr<const Buffer> window_at(uint64_t begin) const {
    return gathered_windows().get({tensor_, source_.identity, begin}, [&] {
      const uint64_t width = size_of(tensor_->dtype);
      Buffer window(std::min(kGatherWindow, tensor_->elements() * width - begin));
      formats::read_elements(*source_.view, *tensor_, begin / width, window.span());
      return window;
    });
  }

  void check_unchanged() const {
    if (source_.view->identity() != source_.identity) {
      fail(ESTALE, "the file that holds {} has changed; open the parameter again",
           formats::quoted_name(tensor_->name));
    }
  }

  const TensorSource source_;
  const std::shared_ptr<const formats::Tensor> tensor_;
  const DType shown_type_;
  const Slice header_;
  mutable ReadAhead ahead_;
};

}  // namespace

std::shared_ptr<const VirtualNode> open_parameter_file(TensorSource source, size_t index,
                                                       ParameterFormat format) {
  return std::make_shared<ParameterFile>(std::move(source), index, format);
}

}  // namespace ckptfs

#include "views/parameter_file.h"

#include <algorithm>

#include "base/error.h"
#include "checkpoint/joined/elements.h"
#include "formats/elements.h"
#include "formats/floats.h"
#include "formats/npy.h"
#include "formats/safetensors.h"

namespace ckptfs {
namespace {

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
  ParameterFile(checkpoint::TagFile source, size_t index, ParameterFormat format)
      : source_(std::move(source)),
        index_(index),
        tensor_(&source_.layout->tensors.at(index)),
        shown_type_(format == ParameterFormat::npy ? formats::npy_type_for(tensor_->dtype)
                                                   : tensor_->dtype),
        header_(header_for(*tensor_, format)),
        ahead_(tensor_->offset + tensor_->span()) {}

  bool is_directory() const override { return false; }
  Ino source() const override { return source_.inode.ino; }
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
    if (shown_type_ == tensor_->dtype) return source_bytes(range);
    const uint64_t width = size_of(tensor_->dtype);
    const Range elements{range.begin / sizeof(float), divide_up(range.end, sizeof(float))};
    // A slice may end inside an element, so they are joined first.
    Buffer narrow(elements.size() * width);
    copy_slices(source_bytes({elements.begin * width, elements.end * width}), narrow.span());
    Buffer wide(elements.size() * sizeof(float));
    formats::widen_to_f32(tensor_->dtype, narrow.view(), wide.span());
    Slice slice = slice_of(std::move(wide));
    slice.bytes = slice.bytes.subspan(range.begin % sizeof(float), range.size());
    return {slice};
  }

  Slices source_bytes(Range range) const {
    check_unchanged();
    Slices slices =
        tensor_->strides.empty()
            ? source_.view->read_slices(tensor_->offset + range.begin, range.size(), &ahead_)
            : gathered_bytes(range);
    check_unchanged();
    return slices;
  }

  Slices gathered_bytes(Range range) const {
    const auto gather = [&](Range window) {
      Buffer values(window.size());
      formats::read_elements(*source_.view, *tensor_, window.begin / size_of(tensor_->dtype),
                             values.span());
      return values;
    };
    Slices slices;
    checkpoint::read_in_windows({source_.layout, source_.identity, index_}, range, gather, slices);
    return slices;
  }

  void check_unchanged() const {
    if (source_.view->identity() != source_.identity) {
      fail(ESTALE, "the file that holds {} has changed; open the parameter again",
           formats::quoted_name(tensor_->name));
    }
  }

  const checkpoint::TagFile source_;
  const size_t index_;
  const formats::Tensor* const tensor_;  // in the source's layout
  const DType shown_type_;
  const Slice header_;
  mutable ReadAhead ahead_;
};

}  // namespace

std::shared_ptr<const VirtualNode> open_parameter_file(checkpoint::TagFile source, size_t index,
                                                       ParameterFormat format) {
  return std::make_shared<ParameterFile>(std::move(source), index, format);
}

}  // namespace ckptfs

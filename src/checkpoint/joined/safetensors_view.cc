#include "checkpoint/joined/safetensors_view.h"

#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "base/recent_values.h"
#include "checkpoint/joined/elements.h"
#include "formats/saturating.h"
#include "vfs/tree.h"

namespace ckptfs::checkpoint {
namespace {

uint64_t next_view_identity() {
  static std::atomic<uint64_t> last = uint64_t{1} << 63;
  return ++last;
}

bool is_strided_piece(const Piece& piece) {
  return !piece.stored->strides.empty();
}

// Safetensors aligns complex numbers too, which count as bytes here.
uint64_t alignment_of(const WholeTensor& tensor) {
  return tensor.foreign_type == "C64" ? 8 : size_of(tensor.dtype);
}

void prefetch_piece(const Piece& piece, Range stored) {
  if (stored.size() == 0 || is_strided_piece(piece)) return;
  const uint64_t width = size_of(piece.stored->dtype);
  const uint64_t start = piece.stored->offset;
  piece.file->view->prefetch({start + stored.begin * width, start + stored.end * width});
}

class SafetensorsView final : public FileView {
 public:
  SafetensorsView(Tree& tree, std::vector<WholeTensor> tensors,
                  formats::SafetensorsMetadata metadata)
      : tree_(tree), tensors_(std::move(tensors)) {
    std::ranges::stable_sort(tensors_, std::greater(), alignment_of);
    formats::Layout layout{.format = "safetensors"};
    for (const WholeTensor& tensor : tensors_) {
      layout.tensors.push_back({.name = tensor.name,
                                .dtype = tensor.dtype,
                                .foreign_type = tensor.foreign_type,
                                .shape = tensor.shape});
    }
    metadata.emplace("format", "pt");  // Transformers refuses a file without it.
    const Bytes header = formats::safetensors_header(layout.tensors, metadata);
    Buffer buffer(header.size());
    copy_bytes(header, buffer.data());
    header_ = slice_of(std::move(buffer));
    size_ = header.size();
    for (formats::Tensor& tensor : layout.tensors) {
      tensor.offset = size_;
      size_ = formats::saturating_add(size_, tensor.span());
    }
    if (size_ > INT64_MAX) fail(EFBIG, "its tensors are too large for one file");
    layout_ = std::make_shared<const formats::Layout>(std::move(layout));
  }

  uint64_t size() const override { return size_; }
  uint64_t identity() const override { return identity_; }
  std::shared_ptr<const formats::Layout> layout() const override { return layout_; }

  Slices read_slices(uint64_t offset, uint64_t size, ReadAhead* ahead) const override {
    if (offset >= size_ || size == 0) return {};
    const Range wanted{offset, offset + std::min(size, size_ - offset)};
    if (ahead != nullptr) {
      for (const Range& advised : ahead->advise(wanted, tree_.prefetch_reach())) prefetch(advised);
    }
    Slices slices;
    if (const uint64_t end = std::min<uint64_t>(wanted.end, header_.bytes.size()); offset < end) {
      slices.push_back({header_.owner, header_.bytes.subspan(offset, end - offset)});
    }
    for_each_tensor_in(wanted, [&](size_t index, Range bytes) {
      if (std::ranges::any_of(tensors_[index].pieces, is_strided_piece)) {
        const auto gather = [&](Range window) { return values_of(index, window); };
        read_in_windows({layout_, identity_, index}, bytes, gather, slices);
      } else {
        const uint64_t skipped = bytes.begin % size_of(tensors_[index].dtype);
        Slice& slice = slices.emplace_back(slice_of(values_of(index, bytes)));
        slice.bytes = slice.bytes.subspan(skipped, bytes.size());
      }
    });
    return slices;
  }

  void prefetch(Range range) const override {
    for_each_tensor_in(range, [&](size_t index, Range bytes) {
      const WholeTensor& tensor = tensors_[index];
      const Range elements = elements_holding(index, bytes);
      for (const Piece& piece : tensor.pieces)
        prefetch_piece(piece, stored_range_of(tensor, piece, elements));
    });
  }

 private:
  // Gives each tensor's share of `range`, in bytes from its start.
  void for_each_tensor_in(Range range, const std::function<void(size_t, Range)>& visit) const {
    const std::vector<formats::Tensor>& placed = layout_->tensors;
    auto at = std::ranges::upper_bound(placed, range.begin, {}, &formats::Tensor::offset);
    if (at != placed.begin()) --at;
    for (; at != placed.end() && at->offset < range.end; ++at) {
      const uint64_t begin = std::max(range.begin, at->offset) - at->offset;
      const uint64_t end = std::min(range.end - at->offset, at->span());
      if (begin < end) visit(at - placed.begin(), Range{begin, end});
    }
  }

  Range elements_holding(size_t index, Range bytes) const {
    const uint64_t width = size_of(tensors_[index].dtype);
    return {bytes.begin / width, divide_up(bytes.end, width)};
  }

  Buffer values_of(size_t index, Range bytes) const {
    const Range elements = elements_holding(index, bytes);
    Buffer values(elements.size() * size_of(tensors_[index].dtype));
    read_elements(tensors_[index], elements.begin, values.span());
    return values;
  }

  Tree& tree_;
  const uint64_t identity_ = next_view_identity();
  std::vector<WholeTensor> tensors_;  // in the order of the layout's
  std::shared_ptr<const formats::Layout> layout_;
  Slice header_;
  uint64_t size_ = 0;
};

}  // namespace

std::shared_ptr<const FileView> open_safetensors_view(Tree& tree, std::vector<WholeTensor> tensors,
                                                      formats::SafetensorsMetadata metadata) {
  return std::make_shared<const SafetensorsView>(tree, std::move(tensors), std::move(metadata));
}

std::string view_name_of(Role role) {
  return fmt::format("{}.safetensors", name_of(role));
}

}  // namespace ckptfs::checkpoint

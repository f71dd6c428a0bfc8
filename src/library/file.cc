#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/error.h"
#include "checkpoint/tag.h"
#include "formats/elements.h"
#include "library/boundary.h"
#include "library/state.h"
#include "vfs/paths.h"

namespace ckptfs {
namespace {

// One request holds all of its decoded blocks at once.
constexpr size_t kLargestRequest = 4 * kMiB;

Inode find_regular_file(Tree& tree, std::string_view path) {
  Inode inode = find_path(tree, path);
  if (S_ISDIR(inode.mode)) fail(EISDIR, "{} is a folder; files() lists what it holds", path);
  if (!S_ISREG(inode.mode)) fail(EINVAL, "{} is not a regular file", path);
  return inode;
}

// Reads a stored file as its handle would, but decodes and fetches nothing past `end`.
class BoundedReader final : public ByteSource {
 public:
  BoundedReader(std::shared_ptr<const FileView> view, uint64_t end)
      : view_(std::move(view)), ahead_(end) {}

  uint64_t size() const override { return view_->size(); }
  void read(uint64_t offset, MutableBytes out) const override {
    if (copy_slices(view_->read_slices(offset, out.size(), &ahead_), out) != out.size()) {
      fail_damaged("a tensor passes the end of its file");
    }
  }

 private:
  std::shared_ptr<const FileView> view_;
  mutable ReadAhead ahead_;
};

void read_tensor_in_parts(const ByteSource& file, const formats::Tensor& tensor, uint64_t offset,
                          MutableBytes out) {
  for (size_t done = 0; done < out.size(); done += kLargestRequest) {
    formats::read_elements(file, tensor, (offset + done) / size_of(tensor.dtype),
                           out.subspan(done, std::min(kLargestRequest, out.size() - done)));
  }
}

}  // namespace

library::FileState::FileState(std::shared_ptr<StoreState> owner, std::string_view file_path)
    : store(std::move(owner)),
      path(file_path),
      inode(find_regular_file(store->tree, path)),
      handle(store->tree.open(inode.ino, O_RDONLY)) {}

void library::FileState::read(uint64_t offset, MutableBytes out) const {
  while (!out.empty()) {
    const size_t count =
        copy_slices(handle->read(offset, std::min(out.size(), kLargestRequest)), out);
    if (count == 0) fail(ERANGE, "{} ends at byte {}", path, offset);
    offset += count;
    out = out.subspan(count);
  }
}

std::shared_ptr<const formats::Layout> library::FileState::layout() const {
  const Lock lock(mutex_);
  if (layout_) return layout_;
  layout_ = Tree::is_virtual(inode.ino)
                ? std::make_shared<const formats::Layout>(formats::inspect(*this))
                : checkpoint::open_tag(store->tree, path).files.at(0).layout;
  return layout_;
}

v1::File::File(std::shared_ptr<const library::FileState> state) : state_(std::move(state)) {}

uint64_t v1::File::size() const noexcept {
  return state_->size();
}

size_t v1::File::read(uint64_t offset, void* out, size_t size) const {
  return library::with_public_errors([&] {
    const size_t count = std::min<uint64_t>(size, this->size() - std::min(offset, this->size()));
    state_->read(offset, {static_cast<uint8_t*>(out), count});
    return count;
  });
}

std::vector<v1::Tensor> v1::File::tensors() const {
  return library::with_public_errors([&] {
    std::vector<Tensor> tensors;
    const auto layout = state_->layout();
    for (const formats::Tensor& tensor : layout->tensors) {
      tensors.push_back(Tensor(std::make_shared<const library::TensorState>(state_, &tensor)));
    }
    return tensors;
  });
}

v1::Tensor v1::File::tensor(std::string_view name) const {
  return library::with_public_errors([&] {
    const auto layout = state_->layout();
    const formats::Tensor* found = nullptr;
    for (const formats::Tensor& tensor : layout->tensors) {
      if (tensor.name != name) continue;
      if (found != nullptr) {
        fail(EINVAL, "{} has several tensors named {}; pick one from tensors()", state_->path,
             name);
      }
      found = &tensor;
    }
    if (found == nullptr) fail(ENOENT, "{} has no tensor named {}", state_->path, name);
    return Tensor(std::make_shared<const library::TensorState>(state_, found));
  });
}

v1::Tensor::Tensor(std::shared_ptr<const library::TensorState> state) : state_(std::move(state)) {}

const std::string& v1::Tensor::name() const noexcept {
  return state_->tensor->name;
}

const std::vector<uint64_t>& v1::Tensor::shape() const noexcept {
  return state_->tensor->shape;
}

std::string v1::Tensor::dtype() const {
  return std::string(name_of(state_->tensor->dtype));
}

uint64_t v1::Tensor::size() const noexcept {
  return state_->tensor->elements() * size_of(state_->tensor->dtype);
}

void v1::Tensor::read(uint64_t offset, void* out, size_t size) const {
  library::with_public_errors([&] {
    const formats::Tensor& tensor = *state_->tensor;
    const library::FileState& file = *state_->file;
    const size_t unit = size_of(tensor.dtype);
    if (offset % unit != 0 || size % unit != 0 || offset > this->size() ||
        size > this->size() - offset) {
      fail(EINVAL, "cannot read {} bytes at {} of {}, which has {} bytes in elements of {}", size,
           offset, tensor.name, this->size(), unit);
    }
    const MutableBytes bytes(static_cast<uint8_t*>(out), size);
    if (Tree::is_virtual(file.inode.ino)) return read_tensor_in_parts(file, tensor, offset, bytes);
    const BoundedReader reader(file.store->tree.view(file.inode.ino),
                               tensor.offset + tensor.span());
    read_tensor_in_parts(reader, tensor, offset, bytes);
  });
}

}  // namespace ckptfs

#include "ops/transfer/side.h"

#include "base/error.h"
#include "base/text.h"
#include "formats/findings.h"
#include "ops/tensors/joined_tag.h"
#include "vfs/joined/elements.h"

namespace ckptfs::ops {
namespace {

Tag open_writable_layout(Tree& tree, const Side& side) {
  if (side.layout.starts_with("DeepSpeed")) {
    fail(ENOTSUP,
         "{} ({}) keeps each weight in several forms, which cannot be written; "
         "use the output of `ckptfs consolidate` as the target",
         side.path, side.layout);
  }
  return open_tag(tree, side.path);
}

}  // namespace

const joined::Tensor* Side::find(std::string_view name) const {
  const auto found = index.find(name);
  return found == index.end() ? nullptr : &tensors[found->second.position];
}

Side open_side(Tree& tree, const std::string& path, JoinedChooser& chooser) {
  joined::Checkpoint checkpoint = join_tag(tree, path);
  if (!checkpoint.model.problem.empty()) throw Error(EINVAL, checkpoint.model.problem);
  Side side{.path = join_path(path, checkpoint.folder), .layout = checkpoint.source};
  for (const joined::Part part : joined::kParts) {
    joined::TensorSet& set = checkpoint.set(part);
    if (!set.problem.empty()) side.problems[part] = set.problem;
    for (joined::Tensor& tensor : set.tensors) {
      const Side::Entry entry{side.tensors.size(), part, chooser.choose(part, tensor)};
      tensor.name = qualified_name(part, tensor.name);
      if (!side.index.emplace(tensor.name, entry).second) {
        fail(EINVAL, "{}: two tensors are named {}", path, formats::quoted_name(tensor.name));
      }
      side.tensors.push_back(std::move(tensor));
    }
  }
  return side;
}

SideWriter::SideWriter(Tree& tree, const Side& side, const std::string& new_path)
    : tag_(open_writable_layout(tree, side)), editor_(tree, tag_, new_path) {
  for (const TagFile& file : tag_.files) files_.emplace(file.inode.ino, &file);
}

void SideWriter::write(const joined::Tensor& tensor, uint64_t first, ByteView values) {
  const Range elements{first, first + values.size() / size_of(tensor.dtype)};
  for (const joined::Piece& piece : tensor.pieces) write_piece(tensor, piece, elements, values);
  for (const joined::Piece& piece : tensor.replicas) write_piece(tensor, piece, elements, values);
}

void SideWriter::write_piece(const joined::Tensor& tensor, const joined::Piece& piece,
                             Range elements, ByteView values) {
  const uint64_t width = size_of(tensor.dtype);
  Bytes gathered;
  uint64_t stored_first = 0;
  joined::for_each_stretch(tensor, piece, elements, [&](const joined::Stretch& stretch) {
    if (gathered.empty()) stored_first = stretch.stored_first;
    const ByteView part =
        values.subspan((stretch.whole_first - elements.begin) * width, stretch.count * width);
    gathered.insert(gathered.end(), part.begin(), part.end());
  });
  if (gathered.empty()) return;
  const DType stored = piece.stored->dtype;
  if (stored != tensor.dtype && is_float(stored) && is_float(tensor.dtype)) {
    Bytes converted(gathered.size() / width * size_of(stored));
    joined::convert_floats(tensor.dtype, gathered, stored, converted);
    gathered = std::move(converted);
  }
  // A file that has several names in the tag becomes as many files.
  const auto [begin, end] = files_.equal_range(piece.file->ino);
  if (begin == end) {
    fail(ENOTSUP, "{} lies outside {}; name the folder that holds all of the target",
         piece.file->path, tag_.path);
  }
  const auto number = static_cast<size_t>(piece.stored - piece.file->layout->tensors.data());
  for (auto named = begin; named != end; ++named) {
    const TagFile& file = *named->second;
    if (file.view->identity() != piece.file->identity) {
      fail(EBUSY, "{} of {} is being changed; wait until it has been written", file.path,
           tag_.path);
    }
    editor_.write({&file, &file.layout->tensors.at(number)}, stored_first, gathered);
  }
}

void SideWriter::publish(const Provenance& provenance, const Progress& progress) {
  editor_.publish(provenance, progress);
}

void read_as(DType type, const joined::Tensor& tensor, uint64_t first, MutableBytes out) {
  if (type == tensor.dtype) return joined::read_elements(tensor, first, out);
  Buffer stored(out.size() / size_of(type) * size_of(tensor.dtype));
  joined::read_elements(tensor, first, stored.span());
  joined::convert_floats(tensor.dtype, stored.view(), type, out);
}

}  // namespace ckptfs::ops

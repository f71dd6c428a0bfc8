#include "ops/transfer/indexed_tag.h"

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/joined/elements.h"
#include "checkpoint/joined/join.h"
#include "formats/findings.h"
#include "formats/floats.h"

namespace ckptfs::ops {
namespace {

Tag open_writable_layout(Tree& tree, const IndexedTag& tag) {
  if (tag.layout.starts_with("DeepSpeed")) {
    fail(ENOTSUP,
         "{} ({}) keeps each weight in several forms, which cannot be written; "
         "use the output of `ckptfs consolidate` as the target",
         tag.path, tag.layout);
  }
  return checkpoint::open_tag(tree, tag.path);
}

}  // namespace

const WholeTensor* IndexedTag::find(std::string_view name) const {
  const auto found = index.find(name);
  return found == index.end() ? nullptr : &tensors[found->second.position];
}

IndexedTag open_indexed_tag(Tree& tree, const std::string& path, JoinedChooser& chooser) {
  checkpoint::JoinedTag joined = checkpoint::join_tag(tree, path);
  if (!joined.model.problem.empty()) throw Error(EINVAL, joined.model.problem);
  IndexedTag tag{.path = join_path(path, joined.folder), .layout = joined.source};
  for (const Role role : checkpoint::kJoinedRoles) {
    checkpoint::TensorSet& set = joined.set(role);
    if (!set.problem.empty()) tag.problems[role] = set.problem;
    for (WholeTensor& tensor : set.tensors) {
      const IndexedTag::Entry entry{tag.tensors.size(), role, chooser.choose(role, tensor)};
      tensor.name = qualified_name(role, tensor.name);
      if (!tag.index.emplace(tensor.name, entry).second) {
        fail(EINVAL, "{}: two tensors are named {}", path, formats::quoted_name(tensor.name));
      }
      tag.tensors.push_back(std::move(tensor));
    }
  }
  return tag;
}

WholeTensorWriter::WholeTensorWriter(Tree& tree, const IndexedTag& tag, const std::string& new_path)
    : tag_(open_writable_layout(tree, tag)), editor_(tree, tag_, new_path) {
  for (const TagFile& file : tag_.files) files_.emplace(file.inode.ino, &file);
}

void WholeTensorWriter::write(const WholeTensor& tensor, uint64_t first, ByteView values) {
  const Range elements{first, first + values.size() / size_of(tensor.dtype)};
  for (const checkpoint::Piece& piece : tensor.pieces) write_piece(tensor, piece, elements, values);
  for (const checkpoint::Piece& piece : tensor.replicas)
    write_piece(tensor, piece, elements, values);
}

void WholeTensorWriter::write_piece(const WholeTensor& tensor, const checkpoint::Piece& piece,
                                    Range elements, ByteView values) {
  const uint64_t width = size_of(tensor.dtype);
  Bytes gathered;
  uint64_t stored_first = 0;
  checkpoint::for_each_stretch(tensor, piece, elements, [&](const checkpoint::Stretch& stretch) {
    if (gathered.empty()) stored_first = stretch.stored_first;
    const ByteView part =
        values.subspan((stretch.whole_first - elements.begin) * width, stretch.count * width);
    gathered.insert(gathered.end(), part.begin(), part.end());
  });
  if (gathered.empty()) return;
  const DType stored = piece.stored->dtype;
  if (stored != tensor.dtype && is_float(stored) && is_float(tensor.dtype)) {
    Bytes converted(gathered.size() / width * size_of(stored));
    formats::convert_floats(tensor.dtype, gathered, stored, converted);
    gathered = std::move(converted);
  }
  // A file that has several names in the tag becomes as many files.
  const auto [begin, end] = files_.equal_range(piece.file->inode.ino);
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

void WholeTensorWriter::publish(const Provenance& provenance, const Progress& progress) {
  editor_.publish(provenance, progress);
}

void read_as(DType type, const WholeTensor& tensor, uint64_t first, MutableBytes out) {
  if (type == tensor.dtype) return checkpoint::read_elements(tensor, first, out);
  Buffer stored(out.size() / size_of(type) * size_of(tensor.dtype));
  checkpoint::read_elements(tensor, first, stored.span());
  formats::convert_floats(tensor.dtype, stored.view(), type, out);
}

}  // namespace ckptfs::ops

#include "ops/transfer/side.h"

#include <sys/stat.h>

#include "base/error.h"
#include "base/text.h"
#include "formats/doubles.h"
#include "formats/findings.h"
#include "ops/derive/chunk_runner.h"
#include "ops/tree_paths.h"
#include "vfs/joined/elements.h"
#include "vfs/joined/sources.h"

namespace ckptfs::ops {
namespace {

joined::Checkpoint join_side(Tree& tree, const std::string& path, const Inode& inode) {
  if (S_ISDIR(inode.mode)) return joined::join_folder({tree, inode.ino});
  const joined::Folder parent(tree, find_path(tree, parent_path(path)).ino);
  return joined::join_file(parent.open(base_name(path)));
}

Tag open_writable_layout(Tree& tree, const Side& side, const std::string& path) {
  if (side.layout.starts_with("DeepSpeed")) {
    fail(ENOTSUP,
         "{} ({}) keeps each weight in several forms, which cannot be written; "
         "use the output of `ckptfs consolidate` as the target",
         path, side.layout);
  }
  const Inode inode = find_path(tree, path);
  if (S_ISDIR(inode.mode)) {
    if (const auto latest = joined::follow_latest({tree, inode.ino})) {
      return open_tag(tree, join_path(path, latest->path()));
    }
  }
  return open_tag(tree, path);
}

void convert_floats(DType from, ByteView values, DType to, MutableBytes out) {
  ChunkValues<double> wide(values.size() / size_of(from));
  formats::to_doubles(from, values, wide.span());
  formats::from_doubles(to, wide.span(), out);
}

}  // namespace

const joined::Tensor* Side::find(std::string_view name) const {
  const auto found = index.find(name);
  return found == index.end() ? nullptr : &tensors[found->second];
}

Side open_side(Tree& tree, const std::string& path) {
  const Inode inode = find_path(tree, path);
  try {
    joined::Checkpoint checkpoint = join_side(tree, path, inode);
    Side side{.layout = checkpoint.source};
    for (const joined::Part part : joined::kParts) {
      joined::TensorSet& set = checkpoint.set(part);
      if (!set.problem.empty()) throw Error(EINVAL, set.problem);
      for (joined::Tensor& tensor : set.tensors) {
        if (part != joined::Part::model) {
          tensor.name = fmt::format("{}.{}", joined::name_of(part), tensor.name);
        }
        if (!side.index.emplace(tensor.name, side.tensors.size()).second) {
          fail(EINVAL, "two tensors are named {}", formats::quoted_name(tensor.name));
        }
        side.tensors.push_back(std::move(tensor));
      }
    }
    return side;
  } catch (const Error& error) {
    fail(error.code(), "cannot read {}: {}", path.empty() ? "the top folder" : path, error.what());
  }
}

SideWriter::SideWriter(Tree& tree, const Side& side, const std::string& path,
                       const std::string& new_path)
    : tag_(open_writable_layout(tree, side, path)), editor_(tree, tag_, new_path) {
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
    convert_floats(tensor.dtype, gathered, stored, converted);
    gathered = std::move(converted);
  }
  // A file that has several names in the tag becomes as many files.
  const auto [begin, end] = files_.equal_range(piece.file->ino);
  if (begin == end) fail(ENOTSUP, "{} lies outside {}", piece.file->path, tag_.path);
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
  convert_floats(tensor.dtype, stored.view(), type, out);
}

}  // namespace ckptfs::ops

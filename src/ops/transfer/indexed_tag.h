#pragma once

#include <map>

#include "ops/tensors/name_filter.h"
#include "ops/tensors/tag_editor.h"

namespace ckptfs::ops {

// The source or the target of a transfer, as whole tensors under their qualified names. It must not
// outlive its tree.
struct IndexedTag {
  struct Entry {
    size_t position = 0;  // in `tensors`
    Role role = Role::model;
    JoinedChooser::Choice choice = JoinedChooser::Choice::chosen;
  };

  std::string path;    // of the tag, after following `latest` files
  std::string layout;  // for people
  std::vector<WholeTensor> tensors;
  std::map<std::string, Entry, std::less<>> index;
  // Why the master weights or the optimizer's tensors are not among them, if they should be.
  std::map<Role, std::string> problems;

  // Null if there is none.
  const WholeTensor* find(std::string_view name) const;
  const Entry& entry_of(const WholeTensor& own) const { return index.at(own.name); }
  bool is_chosen(const WholeTensor& own) const {
    return entry_of(own).choice == JoinedChooser::Choice::chosen;
  }
};

// Throws if the model cannot be joined.
IndexedTag open_indexed_tag(Tree& tree, const std::string& path, JoinedChooser& chooser);

// Makes a copy of a tag in which whole tensors are overwritten, piece by piece. It appears whole or
// not at all. Not thread-safe.
class WholeTensorWriter {
 public:
  // Throws ENOTSUP for a layout that cannot be written.
  WholeTensorWriter(Tree& tree, const IndexedTag& tag, const std::string& new_path);

  // Row-major values of `tensor.dtype`, from element `first` on. Give each element at most once.
  void write(const WholeTensor& tensor, uint64_t first, ByteView values);
  void publish(const Provenance& provenance, const Progress& progress);

 private:
  void write_piece(const WholeTensor& tensor, const checkpoint::Piece& piece, Range elements,
                   ByteView values);

  Tag tag_;
  TagEditor editor_;
  std::multimap<Ino, const TagFile*> files_;
};

// Like checkpoint::read_elements(), but as `type`, to which floats are rounded once.
void read_as(DType type, const WholeTensor& tensor, uint64_t first, MutableBytes out);

}  // namespace ckptfs::ops

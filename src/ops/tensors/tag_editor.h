#pragma once

#include <map>

#include "ops/draft.h"
#include "ops/tensors/name_filter.h"
#include "ops/tensors/storage.h"
#include "ops/vocabulary.h"

namespace ckptfs::ops {

class EditedFile;

// Returns `path`, or throws EINVAL. Call it before a draft makes any folder there.
const std::string& path_outside_of(const Tag& base, const std::string& path);

// Throws ENOTSUP, with the reason, if a file has tensors that were not found or is cut short.
void require_all_tensors_found(const Tag& tag, const TagFile& file);
// The same for each file that the filter does not leave out whole.
void require_chosen_files_readable(const Tag& tag, const NameFilter& filter);
// Throws ENOTSUP for that too, and for a quantized or otherwise foreign type.
void require_rewritable(const Tag& tag, const TagTensor& tensor);

// A remark for each exclude pattern that matches nothing: a typo lets in what was to be left alone.
std::vector<std::string> remarks_on_idle_excludes(std::span<const Tag> tags,
                                                  const NameFilter& filter);

// A new tag that starts as a copy of `base`, sharing its blocks. It appears whole or not at all:
// destruction before publish() removes it. Links that count as files of `base` become files. It
// borrows `base`, which goes on showing the old values whatever is written here.
class TagEditor {
 public:
  // Throws EEXIST if `new_path` exists, and EBUSY if `base` has changed since it was opened.
  TagEditor(Tree& tree, const Tag& base, const std::string& new_path);
  ~TagEditor();

  // Row-major values in the stored type from element `first` on; `tensor` is one of base's. Values
  // that equal base's are not written. Give each element of a tensor at most once. Thread-safe.
  //
  // Where tensors share storage (storage.h), a change to one shows in all. The same change may come
  // through several of them, but two different changes to one element throw EINVAL.
  void write(const TagTensor& tensor, uint64_t first, ByteView values);

  // Makes zip CRCs right, packs the changes against `base`, and gives the tag its name. It is
  // marked lossy if one of its inputs is.
  void publish(const Provenance& provenance, const Progress& progress);

 private:
  Ino own_copy_of(const TagFile& file);
  EditedFile& edited(const TagFile& file);

  Tree& tree_;
  const Tag& base_;
  Draft draft_;
  std::string draft_path_;
  Ino top_ = 0;
  std::map<const TagFile*, Ino> copies_;

  Mutex mutex_;
  std::map<const TagFile*, std::unique_ptr<EditedFile>> edited_ GUARDED_BY(mutex_);
};

}  // namespace ckptfs::ops

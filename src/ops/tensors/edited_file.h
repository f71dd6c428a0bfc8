#pragma once

#include <set>

#include "base/mutex.h"
#include "base/range_set.h"
#include "ops/vocabulary.h"

namespace ckptfs::ops {

// Puts new tensor values into a copy of one file. It borrows `original`. Thread-safe.
class EditedFile {
 public:
  EditedFile(const TagFile& original, std::unique_ptr<Handle> copy);

  // `before` and `after` are the original and the new values, from element `first` on. Throws
  // EINVAL if an element that differs has been given yet another value through some view of it.
  void write(const formats::Tensor& tensor, uint64_t first, ByteView before, ByteView after);
  // Makes checksums right and closes the copy. Nothing may follow it.
  void finish(const Progress& progress);

 private:
  // An element that changes: where it is in the file, and in `before` and `after`.
  struct Change {
    uint64_t offset;
    uint64_t position;
  };
  void patch(const formats::Tensor& tensor, std::span<const Change> changes, ByteView before,
             ByteView after);
  [[noreturn]] void fail_conflict(const formats::Tensor& tensor, uint64_t offset) const;

  const TagFile& original_;
  std::set<const formats::Tensor*> overlapping_;

  Mutex mutex_;  // also held while a patch reads, changes and writes a part of the copy
  std::unique_ptr<Handle> copy_;
  RangeSet touched_ GUARDED_BY(mutex_);  // the spans of the tensors that changed
};

}  // namespace ckptfs::ops

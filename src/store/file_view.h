#pragma once

#include <memory>

#include "base/bytes.h"
#include "formats/layout.h"
#include "store/read_ahead.h"

namespace ckptfs {

// One version of a file's bytes, staged or packed. While it is held, the bytes stay readable
// whatever happens to the file's names. Thread-safe. It must not outlive its store.
class FileView : public ByteSource {
 public:
  // Differs between any two views whose bytes may differ, and changes when a staged file does.
  virtual uint64_t identity() const = 0;
  // Stops at the end of the file. `ahead` may be null; it lets sequential reads prefetch.
  virtual Slices read_slices(uint64_t offset, uint64_t size, ReadAhead* ahead) const = 0;
  // Reads no tensor data once the file is packed.
  virtual std::shared_ptr<const formats::Layout> layout() const = 0;

  void read(uint64_t offset, MutableBytes out) const final;
};

}  // namespace ckptfs

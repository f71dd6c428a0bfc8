#pragma once

#include <memory>
#include <string_view>

#include "base/bytes.h"
#include "formats/layout.h"
#include "store/read_ahead.h"

namespace ckptfs {

struct Manifest;

// Why a file is not whole. The numbers are part of the store format.
enum class Flaw : uint8_t {
  none = 0,
  interrupted = 1,  // a write failed, or a crash came before it was closed and durable
  unwritten = 2,    // its length was set in advance, and parts of it were never written
  truncated = 3,    // its format says that more should follow
  writing = 4,      // it is being written now; never stored
};

// Completes a sentence that starts with the file's name: "is cut short". Empty for Flaw::none.
std::string_view describe(Flaw flaw);

// One version of a file's bytes. While it is held, the bytes stay readable whatever happens to the
// file's names. Thread-safe. It must not outlive its store.
class FileView : public ByteSource {
 public:
  // Differs between any two views whose bytes may differ, and changes when a staged file does.
  virtual uint64_t identity() const = 0;
  // Stops at the end of the file. `ahead` may be null; it lets sequential reads prefetch.
  virtual Slices read_slices(uint64_t offset, uint64_t size, ReadAhead* ahead) const = 0;
  // Reads no tensor data once the file is packed.
  virtual std::shared_ptr<const formats::Layout> layout() const = 0;

  // The rest concerns files that a store holds. The defaults are right for a computed file.
  virtual Flaw flaw() const { return Flaw::none; }
  // Whether it needs a block that a read or `verify` found damaged, and that still is.
  virtual bool has_known_damage() const { return false; }
  // Whether a pack or an object that it may need is missing or has shown damage, so that only
  // reading all of it can tell. It may ask a remote.
  virtual bool is_in_doubt() const { return false; }
  // Whether its bytes are only on a remote.
  virtual bool is_remote() const { return false; }
  // Null unless it is packed.
  virtual std::shared_ptr<const Manifest> manifest() const { return nullptr; }
  // Starts decoding what a reader is about to ask for.
  virtual void prefetch(Range /*range*/) const {}

  void read(uint64_t offset, MutableBytes out) const override;
};

}  // namespace ckptfs

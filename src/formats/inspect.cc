#include <algorithm>
#include <array>
#include <exception>

#include "base/error.h"
#include "formats/containers.h"
#include "formats/flax.h"
#include "formats/gguf.h"
#include "formats/npy.h"
#include "formats/pickle/load.h"
#include "formats/reader.h"
#include "formats/safetensors.h"
#include "formats/saturating.h"
#include "formats/torch.h"

namespace ckptfs::formats {
namespace {

// The first that recognizes a file reads it.
constexpr std::array kReaders{
    Reader{"safetensors", is_safetensors, read_safetensors},
    Reader{"zip", is_zip, read_zip},
    Reader{"torch-legacy", is_legacy_torch, read_legacy_torch},
    Reader{"pickle", pickle::has_signature, read_pickle},
    Reader{"npy", is_npy, read_npy},
    Reader{"gguf", is_gguf, read_gguf},
    Reader{"flax", is_flax, read_flax},
};

// Tells a file that cannot be read from one that makes no sense, whatever a reader catches.
// Unlike other sources it serves one thread.
class WatchedSource final : public ByteSource {
 public:
  WatchedSource(const ByteSource& file, Findings& findings)
      : file_(file), size_(file.size()), findings_(findings) {}

  uint64_t size() const override { return size_; }

  void read(uint64_t offset, MutableBytes out) const override {
    if (saturating_add(offset, out.size()) > size_) {
      findings_.note_truncated("the file ends early");
      fail_damaged("the file ends early");
    }
    try {
      file_.read(offset, out);
    } catch (...) {
      failure_ = std::current_exception();
      throw;
    }
  }

  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  const ByteSource& file_;
  uint64_t size_;
  Findings& findings_;
  mutable std::exception_ptr failure_;
};

}  // namespace

Layout inspect_with(const Reader& reader, const ByteSource& file) {
  Findings findings(file.size());
  findings.set_format(reader.format);
  const WatchedSource watched(file, findings);
  try {
    reader.read(watched, findings);
  } catch (const Error& error) {
    if (error.code() == ENODATA) findings.note_truncated(error.what());
    findings.note_gave_up(error.what());
  }
  watched.rethrow_failure();
  return std::move(findings).finish();
}

Layout inspect(const ByteSource& file) {
  Bytes head(std::min<uint64_t>(file.size(), kHeadSize));
  if (head.empty()) return {};
  file.read(0, head);
  for (const Reader& reader : kReaders) {
    if (reader.recognizes(head)) return inspect_with(reader, file);
  }
  return {};
}

}  // namespace ckptfs::formats

#include <algorithm>
#include <array>
#include <exception>

#include "base/error.h"
#include "base/text.h"
#include "formats/findings.h"
#include "formats/flax.h"
#include "formats/gguf.h"
#include "formats/hdf5/hdf5.h"
#include "formats/npy.h"
#include "formats/onnx.h"
#include "formats/pickle/load.h"
#include "formats/pickle/tensors.h"
#include "formats/reader.h"
#include "formats/safetensors.h"
#include "formats/saturating.h"
#include "formats/torch.h"

namespace ckptfs::formats {
namespace {

// Readers for the two containers that several frameworks use. Each sets the exact format.

constexpr std::string_view kNpzMemberSuffix = ".npy";

// A file that was cut short has no directory, so its first entry must tell.
void guess_zip_format(const ByteSource& file, Findings& findings) {
  const Bytes head = head_of(file);
  if (is_torch_pickle_name(first_zip_name(head))) findings.set_format("torch");
  if (first_zip_name(head).ends_with(kNpzMemberSuffix)) findings.set_format("npz");
}

void read_npz(const ByteSource& file, const ZipArchive& archive, std::span<const ZipEntry> entries,
              Budget& budget, Findings& findings) {
  for (const ZipEntry& entry : entries) {
    if (!entry.name.ends_with(kNpzMemberSuffix)) {
      if (entry.stored_size < pickle::kLargeData) continue;
      findings.note_problem(
          fmt::format("its zip entry {} is in no format that is read", quoted_name(entry.name)));
    } else if (!entry.is_plain) {
      findings.note_problem(fmt::format("{} is compressed; save with numpy.savez to get deltas",
                                        quoted_name(entry.name)));
    } else {
      const uint64_t begin = zip_data_offset(file, archive, entry);
      read_npy_part(file, begin, begin + entry.stored_size,
                    entry.name.substr(0, entry.name.size() - kNpzMemberSuffix.size()), budget,
                    findings);
    }
  }
}

bool read_keras(const ByteSource& file, const ZipArchive& archive,
                std::span<const ZipEntry> entries, Budget& budget, Findings& findings) {
  const auto weights = std::ranges::find(entries, "model.weights.h5", &ZipEntry::name);
  if (weights == entries.end() || !weights->is_plain) return false;
  findings.set_format("keras");
  const uint64_t begin = zip_data_offset(file, archive, *weights);
  read_hdf5_part(file, begin, begin + weights->stored_size, budget, findings);
  return true;
}

// "torch", "torch-dcp" (several torch archives back to back), "keras", "npz", or else "zip".
void read_zip(const ByteSource& file, Findings& findings) {
  guess_zip_format(file, findings);
  const ZipChain chain = find_zips(file);
  if (chain.truncated) findings.note_truncated("the file ends before its zip directory");
  const bool has_items = chain.archives.size() + (chain.truncated ? 1 : 0) > 1;
  Budget budget;
  for (size_t i = 0; i < chain.archives.size(); ++i) {
    const ZipArchive& archive = chain.archives[i];
    budget.spend_on_text(std::min(archive.directory_size, kMaxZipDirectory));
    const std::vector<ZipEntry> entries = zip_entries(file, archive);
    if (read_torch_zip(file, archive, entries, has_items ? fmt::format("item-{}", i) : "", budget,
                       findings)) {
      findings.set_format(has_items ? "torch-dcp" : "torch");
    } else if (!read_keras(file, archive, entries, budget, findings)) {
      read_npz(file, archive, entries, budget, findings);
    }
  }
}

// "paddle", or else "pickle".
void read_pickle(const ByteSource& file, Findings& findings) {
  Budget budget;
  const pickle::Document document = pickle::load(file, 0, file.size(), budget);
  const bool is_paddle = pickle::is_from_paddle(document);
  if (is_paddle) findings.set_format("paddle");
  pickle::find_tensors(document, {.is_paddle = is_paddle}, budget, findings);
  if (const uint64_t rest = file.size() - document.end(); rest >= pickle::kLargeData) {
    findings.note_problem(fmt::format("{} follows the end of its pickle", format_size(rest)));
  }
}

// The first that recognizes a file reads it.
constexpr std::array kReaders{
    Reader{"safetensors", is_safetensors, read_safetensors},
    Reader{"zip", is_zip, read_zip},
    Reader{"torch-legacy", is_legacy_torch, read_legacy_torch},
    Reader{"pickle", pickle::has_signature, read_pickle},
    Reader{"npy", is_npy, read_npy},
    Reader{"gguf", is_gguf, read_gguf},
    Reader{kHdf5Format, is_hdf5, read_hdf5},
    Reader{"onnx", is_onnx, read_onnx},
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

Bytes head_of(const ByteSource& file) {
  Bytes head(std::min<uint64_t>(file.size(), kHeadSize));
  if (!head.empty()) file.read(0, head);
  return head;
}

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
  const Bytes head = head_of(file);
  if (head.empty()) return {};
  for (const Reader& reader : kReaders) {
    if (reader.recognizes(head)) return inspect_with(reader, file);
  }
  return {};
}

}  // namespace ckptfs::formats

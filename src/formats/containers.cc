#include "formats/containers.h"

#include <algorithm>

#include "base/text.h"
#include "formats/npy.h"
#include "formats/pickle/load.h"
#include "formats/pickle/tensors.h"
#include "formats/reader.h"
#include "formats/torch.h"

namespace ckptfs::formats {
namespace {

constexpr std::string_view kNpzMemberSuffix = ".npy";

// A file that was cut short has no directory, so its first entry must tell.
void guess_zip_format(const ByteSource& file, Findings& findings) {
  Bytes head(std::min<uint64_t>(file.size(), kHeadSize));
  file.read(0, head);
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

}  // namespace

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
    } else {
      read_npz(file, archive, entries, budget, findings);
    }
  }
}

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

}  // namespace ckptfs::formats

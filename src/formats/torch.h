#pragma once

#include "formats/budget.h"
#include "formats/findings.h"
#include "formats/pickle/value.h"
#include "formats/zip.h"

namespace ckptfs::formats {

bool is_torch_pickle_name(std::string_view entry_name);
// Adds the tensors of one archive, if torch.save wrote it, with `prefix` as their first key.
bool read_torch_zip(const ByteSource& file, const ZipArchive& archive,
                    std::span<const ZipEntry> entries, const std::string& prefix, Budget& budget,
                    Findings& findings);

// The format of torch before 1.6: five pickles, then the storages.
bool is_legacy_torch(ByteView head);
void read_legacy_torch(const ByteSource& file, Findings& findings);

// The object that torch.save was given, in either format, for the values that are not tensors.
// inspect() finds the tensors under the same keys. Throws EINVAL for any other file, and as
// pickle::load() does.
pickle::Document load_torch_object(const ByteSource& file);
// The same for one archive of several, such as an item of a .distcp file.
pickle::Document load_torch_object(const ByteSource& file, const ZipArchive& archive);

}  // namespace ckptfs::formats

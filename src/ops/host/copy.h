#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/range_set.h"
#include "vfs/tree.h"

// Copies between a tree and the machine's own folders. Both directions keep permissions, times,
// symbolic links and hard links, follow no link below the top, and on failure leave no part behind.
namespace ckptfs::ops {

// A file that could not be read whole. Its paths are on the machine, not in the tree.
struct Loss {
  std::string path;      // where it would have gone
  std::string saved_as;  // with zeros in place of what was lost
  std::vector<Range> ranges;
  std::vector<std::string> tensors;
};

struct CopyReport {
  uint64_t files = 0;
  uint64_t bytes = 0;
  std::vector<std::string> warnings;
  std::vector<Loss> losses;  // only from a salvage
};

struct ImportOptions {
  // The tag that the first checkpoint is coded against. Unset: the packer chooses.
  std::optional<std::string> base;
  // Once this much is staged, packing catches up before the next file is copied.
  uint64_t staging_bytes = 64 * kMiB;
  Progress progress;
  // Of a folder, it takes only these entries, unless this is empty.
  std::vector<std::string> only;
  // For a copy that replaces its source: links all stay links, and owners and the user's extended
  // attributes are kept.
  bool is_exact = false;
  // It opens the files before it copies any, so that their deletion meanwhile does no harm.
  bool holds_files = false;
};

// Copies a folder or file to the new path `tag`, in natural order, and packs it.
CopyReport import_path(Tree& tree, const std::string& source, const std::string& tag,
                       const ImportOptions& options = {});

// Gives `ino` those of the extended attributes of `source` that users set.
void import_attributes(Tree& tree, const std::string& source, Ino ino);

// Copies a tag or file, durably, to a new path or into an empty folder.
CopyReport export_path(Tree& tree, const std::string& tag, const std::string& destination,
                       const Progress& progress = {});

// The same for a run, but with only the tag `only` and what lies beside it and is no other save:
// links to it, the other files of its step, files such as the configuration, and trackers, which
// then name it.
CopyReport export_to_resume(Tree& tree, const std::string& run, const std::string& only,
                            const std::string& destination, const Progress& progress = {});

// As export_path(), except that damage is reported instead of ending the export. A damaged file
// gets a name that ends in kDamagedSuffix.
CopyReport salvage_path(Tree& tree, const std::string& tag, const std::string& destination,
                        const Progress& progress = {});

}  // namespace ckptfs::ops

#include "vfs/virtual/dcp_names.h"

#include <sys/stat.h>

#include <tuple>

#include "base/error.h"
#include "base/recent_values.h"
#include "formats/shard_metadata.h"
#include "vfs/tree.h"

namespace ckptfs {
namespace {

using SharedLayout = std::shared_ptr<const formats::Layout>;

std::shared_ptr<const FileView> dcp_metadata_for(Tree& tree, Ino directory, std::string_view name) {
  std::optional<Inode> inode = tree.lookup(directory, ".metadata");
  // Ranks that save without a coordinator write __RANK.metadata beside __RANK_N.distcp.
  if (!inode && name.starts_with("__")) {
    inode = tree.lookup(directory, fmt::format("{}.metadata", name.substr(0, name.rfind('_'))));
  }
  return inode && S_ISREG(inode->mode) ? tree.view(inode->ino) : nullptr;
}

formats::Layout with_dcp_names(formats::Layout layout, std::string_view name,
                               const FileView& metadata) {
  try {
    formats::name_dcp_tensors(layout, name, formats::read_shard_metadata(metadata));
  } catch (const Error&) {
    // The tensors are still of use under their positions.
  }
  return layout;
}

}  // namespace

uint64_t add_dcp_names(Tree& tree, Ino directory, std::string_view name, TensorSource& source) {
  // A file with one item cannot be told from any other that torch.save wrote.
  const std::string& format = source.layout->format;
  if (format != "torch-dcp" && (format != "torch" || !name.ends_with(".distcp"))) return 0;
  const auto metadata = dcp_metadata_for(tree, directory, name);
  if (!metadata) return 0;
  constexpr size_t kKeptLayouts = 4;
  static RecentValues<std::tuple<SharedLayout, std::string, uint64_t>, formats::Layout> layouts(
      kKeptLayouts);
  const uint64_t identity = metadata->identity();
  source.layout = layouts.get({source.layout, std::string(name), identity},
                              [&] { return with_dcp_names(*source.layout, name, *metadata); });
  return identity;
}

}  // namespace ckptfs

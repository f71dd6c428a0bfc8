#include "ops/host/salvage.h"

#include <sys/stat.h>

#include <map>

#include "base/error.h"
#include "base/text.h"
#include "store/blocks/manifest.h"
#include "vfs/paths.h"

namespace ckptfs::ops {
namespace {

// A packed file is lost block by block. A staged one has no such borders.
constexpr uint64_t kStagedPieceBytes = 64 * kKiB;

// Returns the lost ranges. `done` hears of each part that has been read.
RangeSet read_through(const FileView& file, const std::function<void(uint64_t)>& done) {
  constexpr uint64_t kPartBytes = 4 * kMiB;
  RangeSet lost;
  ReadAhead ahead;
  for (uint64_t offset = 0; offset < file.size(); offset += kPartBytes) {
    try {
      file.read_slices(offset, kPartBytes, &ahead);
    } catch (const Error& error) {
      if (!error.is_unreadable()) throw;
      read_around_damage(file, {offset, offset + kPartBytes}, lost);
    }
    done(std::min(kPartBytes, file.size() - offset));
  }
  return lost;
}

}  // namespace

Slices read_around_damage(const FileView& file, Range range, RangeSet& lost) {
  const auto manifest = file.manifest();
  const uint64_t end = std::min(range.end, file.size());
  Slices slices;
  for (uint64_t offset = range.begin; offset < end;) {
    const uint64_t piece = manifest ? manifest->map.locate(offset).size : kStagedPieceBytes;
    const uint64_t size = std::min(piece, end - offset);
    try {
      for (Slice& slice : file.read_slices(offset, size, nullptr))
        slices.push_back(std::move(slice));
    } catch (const Error& error) {
      if (!error.is_unreadable()) throw;
      lost.add({offset, offset + size});
      Buffer zeros;
      zeros.resize(size);
      slices.push_back(slice_of(std::move(zeros)));
    }
    offset += size;
  }
  return slices;
}

std::vector<std::string> tensors_within(const FileView& file, const RangeSet& lost) {
  std::vector<std::string> names;
  try {
    const auto layout = file.layout();
    for (const formats::Tensor& tensor : layout->tensors) {
      const Range bytes{tensor.offset, tensor.offset + tensor.span()};
      if (bytes.size() > 0 && !lost.inside(bytes).empty()) names.push_back(tensor.name);
    }
  } catch (const Error& error) {
    if (!error.is_unreadable()) throw;
  }
  return names;
}

HealthReport check_files(Tree& tree, const std::string& path, const Progress& progress) {
  std::map<std::string, Inode> files;
  uint64_t total_bytes = 0;
  const auto add = [&](const std::string& below, const Inode& inode) {
    if (!S_ISREG(inode.mode)) return;
    files.emplace(join_path(path, below), inode);
    total_bytes += inode.size;
  };
  const Inode top = find_path(tree, path);
  if (Tree::is_virtual(top.ino)) fail(EINVAL, "{} is virtual; name a tag that is listed", path);
  add("", top);
  if (S_ISDIR(top.mode)) tree.store().read().walk(top.ino, add);

  HealthReport report;
  report.files = files.size();
  uint64_t done_bytes = 0;
  for (const auto& [name, inode] : files) {
    DamagedFile file{.path = name, .size = inode.size, .lost_bytes = inode.size};
    try {
      const auto view = tree.view(inode.ino);
      const RangeSet lost = read_through(*view, [&](uint64_t bytes) {
        done_bytes += bytes;
        if (progress) progress(done_bytes, total_bytes);
      });
      if (lost.total() == 0) continue;
      file.lost_bytes = lost.total();
      file.tensors = tensors_within(*view, lost);
    } catch (const Error& error) {
      if (!error.is_unreadable()) throw;
    }
    report.damaged.push_back(std::move(file));
  }
  return report;
}

}  // namespace ckptfs::ops

#include "store/packing/pack_batch.h"

#include <algorithm>

#include "store/packing/cast_coding.h"
#include "store/tables/family_table.h"

namespace ckptfs {
namespace {

constexpr size_t kMostFilesInBatch = 128;
constexpr uint64_t kMostStagedBytesInBatch = 256 * kMiB;
// A smaller file without tensors is not worth a search for its predecessor.
constexpr uint64_t kSmallestFollower = 4 * kKiB;
// A smaller edit is decoded and compared sooner than its own pack is synced.
constexpr uint64_t kSmallestEditOfBatch = 4 * kMiB;

// The block of the packed version that an edit has left just as `block` needs it, or 0.
BlockId untouched_block(const Content::Untouched& untouched, const BlockMap& map, size_t block) {
  if (!untouched.manifest) return 0;
  const std::vector<Range> ranges = map.ranges(block);
  const auto shows = [&](Range range) { return untouched.ranges.outside(range).empty(); };
  if (!std::ranges::all_of(ranges, shows)) return 0;
  const BlockMap& old_map = untouched.manifest->map;
  const size_t old = old_map.locate(ranges.front().begin).block;
  const bool is_cut_alike =
      old_map.ranges(old) == ranges && old_map.describe(old).dtype == map.describe(block).dtype;
  return is_cut_alike ? untouched.manifest->blocks[old] : 0;
}

}  // namespace

PackBatch::PackBatch(Core& core, const Heartbeat& heartbeat)
    : core_(core),
      heartbeat_(heartbeat),
      writer_(core.folder, core.index, core.packs, core.pack_target()) {}

void PackBatch::add(const std::shared_ptr<Content>& content, std::vector<ContentId> preferred_bases,
                    const CastMatches& casts) {
  CodedFile file{.content = content, .generation = content->generation(), .casts = &casts};
  if (content->is_open() || content->manifest() || holds(*content)) return;
  // The version that it edits may be in this batch, and can lend its blocks once it is packed.
  if (content->staged_depth() > 1 && content->size() >= kSmallestEditOfBatch) commit();
  try {
    code(file, std::move(preferred_bases));
  } catch (const Error& error) {
    // The writer came back. Reading past a new end is the one way in which that can fail.
    if (error.code() != ERANGE || content->generation() == file.generation) throw;
    manifests_.erase(content->id());
    return;
  }
  staged_bytes_ += file.manifest->map.file_size();
  coded_.push_back(std::move(file));
  if (coded_.size() >= kMostFilesInBatch || staged_bytes_ >= kMostStagedBytesInBatch ||
      writer_.is_full()) {
    commit_soon();
  }
}

void PackBatch::code(CodedFile& file, std::vector<ContentId> preferred_bases) {
  const Content& content = *file.content;
  const uint64_t size = content.size();
  formats::Layout layout = *content.layout();
  file.untouched = content.untouched();
  if (preferred_bases.empty() && file.untouched.ranges.total() > size / 2) {
    preferred_bases.push_back(file.untouched.id);
  }
  file.flaw = content.flaw();
  if (content.generation() != file.generation) fail(ERANGE, "the file changed");
  std::erase_if(layout.regions, [](const auto& region) { return region.size < kSmallestExtent; });
  std::vector<Extent> extents;
  for (const auto& region : layout.regions)
    extents.push_back({region.offset, region.size, region.dtype});
  file.manifest = std::make_shared<Manifest>(
      Manifest{.map = BlockMap(size, std::move(extents)), .unwritten = content.unwritten()});
  Manifest& manifest = *file.manifest;

  const std::vector<RegionKeys> keys = keys_of(layout.regions);
  std::optional<Signature> signature;
  Bases bases;
  if (!keys.empty() || size >= kSmallestFollower) {
    const auto path = core_.read().path_of_content(content.id());
    signature = signature_of(content, layout.regions, keys, path.value_or(""));
    bases = find_bases(core_.index, core_.decoder,
                       {content, manifest.map, keys, *signature, core_.contents.recently_read(),
                        std::move(preferred_bases)});
  }
  manifests_[content.id()] = file.manifest;  // Its casts may be of its own blocks.
  put_blocks(file, layout, bases);
  put_layout(manifest, layout, bases);

  // From here the next file of the batch can follow this one, though readers still use staging.

  const std::string problem =
      layout.problem.empty() && layout.tensors.empty() && !layout.format.empty()
          ? "it holds no tensors"
          : layout.problem;
  writer_.publish([&](Db& db) {
    content_table::set_coded(db, content.id(), layout.format, problem, bases.main, manifest);
    if (signature) family_table::enrol(db, content.id(), *signature, keys);
  });
}

void PackBatch::put_blocks(const CodedFile& file, const formats::Layout& layout,
                           const Bases& bases) {
  Manifest& manifest = *file.manifest;
  const BlockMap& map = manifest.map;
  manifest.blocks.resize(map.block_count());
  RangeSet unwritten;
  for (const Range& hole : manifest.unwritten) unwritten.add(hole);
  Predictor predictor(core_, writer_, *file.content, map, bases.blocks);

  // Casts come second, since their masters may be in this very file.
  for (const bool casts : {false, true}) {
    if (casts && file.casts->empty()) break;
    if (casts) writer_.publish([](Db&) {});
    const auto put = [&](size_t block) {
      const std::vector<Range> ranges = map.ranges(block);
      if (file.casts->contains(ranges.front().begin) != casts) return;
      heartbeat_(map.describe(block).size);
      if (file.content->generation() != file.generation) fail(ERANGE, "the file changed");
      const auto is_hole = [&](Range range) { return unwritten.outside(range).empty(); };
      if (std::ranges::all_of(ranges, is_hole)) return;
      manifest.blocks[block] = untouched_block(file.untouched, map, block);
      if (manifest.blocks[block] != 0) return;
      put_block(file, layout, block, bases.blocks.empty() ? 0 : bases.blocks[block], predictor);
    };
    for (size_t next = 0; next < map.block_count();) {
      require_space();
      next = writer_.fill(core_.workers, next, map.block_count(), put);
      if (next < map.block_count()) commit_soon();
    }
  }
}

void PackBatch::put_block(const CodedFile& file, const formats::Layout& layout, size_t block,
                          BlockId predecessor, Predictor& predictor) {
  const BlockMap& map = file.manifest->map;
  const codec::BlockShape shape = shape_of_block(layout, map, block);
  const Buffer bytes = map.gather(*file.content, block);
  const auto propose = [&]() -> std::optional<CodedBlock> {
    const auto cast = file.casts->find(map.ranges(block).front().begin);
    if (cast == file.casts->end()) return predictor.code(block, shape, bytes.view());
    return code_as_cast(core_, shape.dtype, bytes.view(), cast->second,
                        codec::estimate_alone(shape, bytes.view()), manifests_);
  };
  file.manifest->blocks[block] = writer_.put(shape, bytes.view(), predecessor, propose);
}

void PackBatch::put_layout(Manifest& manifest, const formats::Layout& layout, const Bases& bases) {
  if (layout == formats::Layout()) return;
  const Bytes bytes = serialize_layout(layout);
  for (size_t offset = 0; offset < bytes.size(); offset += codec::kBlockElements) {
    const size_t position = manifest.layout_blocks.size();
    manifest.layout_blocks.push_back(writer_.put(
        {}, ByteView(bytes).subspan(offset, std::min(codec::kBlockElements, bytes.size() - offset)),
        position < bases.layout_blocks.size() ? bases.layout_blocks[position] : 0));
  }
}

void PackBatch::require_space() const {
  // The other half of the reserve is for collection and the index.
  const DiskSpace space = core_.space();
  if (space.available < disk_reserve(space) / 2) {
    fail(ENOSPC, "the disk is too full to pack it; delete something and it will be tried again");
  }
}

void PackBatch::switch_rows(Db& db, std::vector<CodedFile>& files) {
  std::erase_if(files, [&](const CodedFile& file) {
    // Unpacked history can be dropped just as packing takes it up.
    return !content_table::staged_row(db, file.content->id()) ||
           !file.content->staged()->seal_if_unchanged(db, file.generation);
  });
  for (const CodedFile& file : files) {
    content_table::set_packed(db, file.content->id(), *file.manifest, file.flaw);
  }
}

void PackBatch::switch_contents(Core& core, const std::vector<CodedFile>& files) {
  if (files.empty()) return;
  for (const CodedFile& file : files) file.content->become_packed(file.manifest, file.flaw);
  core.index.sync();
  for (const CodedFile& file : files) core.os().remove(core.folder.staged(file.content->id()));
}

std::vector<PackBatch::CodedFile> PackBatch::take_coded() {
  for (const ContentId id : std::exchange(committing_, {})) manifests_.erase(id);
  for (const CodedFile& file : coded_) committing_.push_back(file.content->id());
  staged_bytes_ = 0;
  return std::exchange(coded_, {});
}

void PackBatch::commit() {
  std::vector<CodedFile> files = take_coded();
  writer_.seal([&](Db& db) { switch_rows(db, files); });
  switch_contents(core_, files);
  take_coded();
}

void PackBatch::commit_soon() {
  // On a tight disk the next file needs the room that these files' staging takes.
  const DiskSpace space = core_.space();
  if (core_.workers.size() == 1 || space.available < 2 * disk_reserve(space)) return commit();
  const auto files = std::make_shared<std::vector<CodedFile>>(take_coded());
  writer_.seal_soon([files](Db& db) { switch_rows(db, *files); },
                    [&core = core_, files] { switch_contents(core, *files); });
}

}  // namespace ckptfs

// The input is one of the store's own records. Checksums and compression are put on here, so that
// mutations reach the parser behind them.

#include <algorithm>

#include "base/hash.h"
#include "base/parity.h"
#include "fuzz/target.h"
#include "store/blocks/manifest.h"
#include "store/contents/overlay.h"
#include "store/contents/staging_sums.h"
#include "store/packs/pack.h"
#include "support/files.h"

namespace ckptfs::fuzz {
namespace {

constexpr size_t kPackHeader = 24;
constexpr size_t kPackFooter = 16;

Bytes with_right_checksum(ByteView input) {
  Bytes pack(input.begin(), input.end());
  if (pack.size() < kPackHeader + kPackFooter) return pack;
  const auto table_size = load<uint64_t>(&pack[pack.size() - kPackFooter]);
  if (table_size > pack.size() - kPackHeader - kPackFooter) return pack;
  const ByteView checked = input.last(table_size + kPackFooter).first(table_size + 8);
  store(&pack[pack.size() - 8], hash64(checked, hash64(input.first(kPackHeader))));
  return pack;
}

bool check_pack(ByteView input) {
  const Bytes pack = with_right_checksum(input);
  PackTable table;
  if (!is_undamaged([&] { table = read_pack_table(MemorySource(pack)); })) return false;
  uint64_t end = kPackHeader;
  for (const BlockRecord& record : table.records) {
    require(record.id != 0 && record.pack == table.id, "a block has an id and is of its pack");
    require(record.size % size_of(record.dtype) == 0 &&
                record.size / size_of(record.dtype) <= codec::kBlockElements,
            "a block is of a size that can be decoded");
    require(record.offset == end, "payloads lie back to back");
    end += record.stored;
  }
  require(end <= pack.size() - kPackFooter, "payloads lie inside the pack");
  return true;
}

std::vector<Bytes> pack_seeds() {
  const test::TempDir scratch;
  const StoreFolder folder(scratch / "store", {.create = true}, [](const StoreFolder&) {});
  std::vector<Bytes> packs;
  for (const PackId blocks : {1, 2, 6}) {
    PackWriter writer(folder, blocks);
    std::set<uint64_t> kept;
    for (BlockId id = 1; id <= blocks; ++id) {
      const BlockRecord record{.id = id,
                               .dtype = dtype_from_number(id),
                               .size = 64,
                               .coding = codec::coding_from_number(id),
                               .base = id - 1};
      const uint64_t offset = writer.append(record, test::random_bytes(id, id)).offset;
      if (id != 2) kept.insert(offset);
    }
    writer.finish(kept);
    packs.push_back(test::read_file(folder.pack(blocks)));
    store<uint64_t>(&packs.back()[8], 1);  // in place of the store's random id
  }
  return packs;
}

void check_ranges(const std::vector<Range>& ranges, uint64_t file_size) {
  uint64_t end = 0;
  for (const Range& range : ranges) {
    require(end <= range.begin && range.begin <= range.end && range.end <= file_size,
            "ranges are in order and inside the file");
    end = range.end;
  }
}

void check_block_map(const BlockMap& map) {
  uint64_t total = 0;
  for (size_t block = 0; block < map.block_count(); ++block) {
    size_t filled = 0;
    for (const Range& range : map.ranges(block)) {
      const BlockMap::Place place = map.locate(range.begin);
      require(place.block == block && place.offset == filled && place.size == range.size(),
              "a byte is found in the block that took it");
      filled += range.size();
    }
    require(filled == map.describe(block).size, "a block is as large as its parts");
    total += filled;
  }
  require(total == map.file_size(), "the blocks cover the file");
}

bool check_manifest_frame(ByteView frame) {
  std::optional<Manifest> manifest;
  if (!is_undamaged([&] { manifest = Manifest::parse(frame); })) return false;
  require(manifest->blocks.size() == manifest->map.block_count(), "each block has an id");
  check_block_map(manifest->map);
  check_ranges(manifest->unwritten, manifest->map.file_size());
  const Manifest again = Manifest::parse(manifest->serialize());
  require(again.all_blocks() == manifest->all_blocks() && again.unwritten == manifest->unwritten,
          "a manifest survives being stored");
  return true;
}

// The input is tried both as a compressed manifest and as what one holds.
bool check_manifest(ByteView input) {
  return check_manifest_frame(input) || check_manifest_frame(compress_metadata(input));
}

std::vector<Bytes> manifest_seeds() {
  const BlockMap map(3 * kMiB, {{100, 2 * kMiB, DType::f32}, {2 * kMiB + 128, 6, DType::bf16}});
  Manifest manifest{map, {}, {{0, 8}, {kMiB, 2 * kMiB}}, {90, 91}};
  for (BlockId id = 0; id < map.block_count(); ++id) manifest.blocks.push_back(id * 5 % 7);
  const Bytes frame = manifest.serialize();
  return {frame, decompress_metadata(frame, kMiB), Manifest{BlockMap(0, {})}.serialize()};
}

// The input is the file's size, its runs, and the layout.
bool check_stored_layout(ByteView input) {
  formats::Layout layout;
  uint64_t file_size = 0;
  const bool is_sound = is_undamaged([&] {
    WireReader reader(input);
    file_size = reader.number() % INT64_MAX;
    std::vector<Extent> runs(reader.count());
    for (Extent& run : runs)
      run = {reader.number(), reader.number(), dtype_from_number(reader.number())};
    const BlockMap map(file_size, std::move(runs));
    layout = parse_layout(reader.blob(), map);
  });
  if (is_sound) check_places(layout, file_size);
  return is_sound;
}

std::vector<Bytes> layout_seeds() {
  std::vector<Bytes> seeds;
  for (const char* name : {"pickles/nested.pt", "pickles/columns.npy", "gguf/model.gguf"}) {
    const Bytes file = test::read_fixture(name);
    const formats::Layout layout = formats::inspect(MemorySource(file));
    WireWriter seed;
    seed.number(file.size());
    seed.number(layout.regions.size());
    for (const formats::Region& region : layout.regions) {
      seed.number(region.offset);
      seed.number(region.size);
      seed.number(static_cast<uint8_t>(region.dtype));
    }
    seed.blob(serialize_layout(layout));
    seeds.push_back(seed.take());
  }
  return seeds;
}

bool check_overlay(ByteView input) {
  Overlay overlay;
  StagingSums sums;
  const bool is_sound = is_undamaged([&] {
    WireReader reader(input);
    overlay = Overlay::read(reader);
    if (!reader.done()) sums = StagingSums::read(reader);
  });
  if (!is_sound) return false;
  WireWriter stored;
  sums.write(stored);
  WireReader again(stored.bytes());
  require(StagingSums::read(again) == sums, "checksums survive being stored");
  require(overlay.inherited <= overlay.size, "the parent shows only inside the file");
  check_ranges(overlay.written.all(), overlay.size);
  require(Overlay::parse(overlay.serialize()) == overlay, "an overlay survives being stored");
  return true;
}

std::vector<Bytes> overlay_seeds() {
  Overlay edited{.size = 5 * kGiB, .inherited = kMiB};
  for (const uint64_t begin : {kKiB, kMiB, kGiB}) edited.written.add({begin, 2 * begin});
  StagingSums sums;
  for (const uint32_t chunk : {0, 4, 4096}) sums.set(chunk, ~chunk);
  WireWriter summed;
  summed.raw(edited.serialize());
  sums.write(summed);
  return {Overlay().serialize(), edited.serialize(), summed.take()};
}

// The input is a file and its parity. Any table may have the right hash, so that is put on here.
bool check_parity(ByteView input) {
  ByteView file;
  Bytes parity;
  Mending mending;
  const bool is_sound = is_undamaged([&] {
    WireReader reader(input);
    file = reader.blob();
    const uint64_t table_end = reader.number();
    const ByteView stored = reader.blob();
    parity.assign(stored.begin(), stored.end());
    if (table_end >= 8 && table_end <= parity.size())
      store(parity.data(), hash64(stored.first(table_end).subspan(8)));
    mending = mend_by_parity(MemorySource(file), parity, 0);
  });
  if (!is_sound || mending.lost_sectors > 0) return false;
  Bytes mended(mending.size);
  MendedSource(MemorySource(file), mending).read(0, mended);
  const Mending again = mend_by_parity(MemorySource(mended), parity, 0);
  require(!again.finds_damage(), "a mended file passes its checksums");
  return true;
}

std::vector<Bytes> parity_seeds() {
  std::vector<Bytes> seeds;
  for (const size_t size : {0, 70, 4100, 9000}) {
    const Bytes file = test::random_bytes(size, size);
    const Bytes parity = make_parity(MemorySource(file), 0);
    const uint64_t sectors = divide_up(size, kSectorBytes);
    WireWriter seed;
    seed.blob(file);
    seed.number(16 + 4 * (sectors + std::min<uint64_t>(sectors, 2)));
    seed.blob(parity);
    seeds.push_back(seed.take());
  }
  return seeds;
}

}  // namespace

std::vector<Target> record_targets() {
  return {{"pack", check_pack, pack_seeds},
          {"parity", check_parity, parity_seeds},
          {"manifest", check_manifest, manifest_seeds},
          {"layout", check_stored_layout, layout_seeds},
          {"overlay", check_overlay, overlay_seeds}};
}

}  // namespace ckptfs::fuzz

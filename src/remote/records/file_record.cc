#include "remote/records/file_record.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"

namespace ckptfs::remote {
namespace {

constexpr uint64_t kInnerManifestLimit = 16 * kMiB;
constexpr size_t kMostLayoutBlocks = 512;
constexpr uint64_t kLargestNodePayload = 4 * kMiB;
constexpr uint64_t kLargestDataObject = kGiB;
// Payloads decoded for one block. A cast of two f32 blocks with the longest chains takes about 100.
constexpr uint32_t kMostNodeWork = 256;

void write_node(const BlockRecord& node, WireWriter& out) {
  out.word(node.hash);
  const auto distance = [&](BlockId other) { return other == 0 ? 0 : node.id - other; };
  for (const uint64_t field : std::initializer_list<uint64_t>{
           static_cast<uint8_t>(node.dtype), node.size, static_cast<uint8_t>(node.coding),
           distance(node.base), distance(node.extra), node.cost, node.pack, node.offset,
           node.stored, node.checksum}) {
    out.number(field);
  }
}

BlockRecord read_node(WireReader& in, BlockId id, const std::vector<DataObject>& objects) {
  const auto below = [&](uint64_t end) {
    const uint64_t value = in.number();
    if (value >= end) fail_damaged("it holds a number out of range");
    return value;
  };
  const auto earlier = [&] {
    const uint64_t distance = below(id);
    return distance == 0 ? 0 : id - distance;
  };
  constexpr uint64_t kPast32Bits = uint64_t{1} << 32;
  BlockRecord node{.id = id, .hash = in.word(), .dtype = dtype_from_number(in.number())};
  node.size = below(codec::kBlockElements * size_of(node.dtype) + 1);
  node.coding = codec::coding_from_number(in.number());
  node.base = earlier();
  node.extra = earlier();
  node.cost = below(kPast32Bits);
  node.pack = below(objects.size());
  node.offset = below(objects[node.pack].size + 1);
  node.stored = below(std::min(kLargestNodePayload, objects[node.pack].size - node.offset) + 1);
  node.checksum = below(kPast32Bits);
  // A delta without a base would be applied to whatever was in memory.
  using enum codec::Coding;
  const codec::Coding coding = node.coding;
  const bool stands_alone = coding == raw || coding == lz4 || coding == dense || coding == factored;
  if (node.size == 0 || node.size % size_of(node.dtype) != 0 || stands_alone != (node.base == 0)) {
    fail_damaged("it describes an impossible block");
  }
  return node;
}

void require_bounded_work(const std::vector<BlockRecord>& nodes) {
  std::vector<uint32_t> work{0};
  for (const BlockRecord& node : nodes) {
    work.push_back(1 + work[node.base] + work[node.extra]);
    if (work.back() > kMostNodeWork) fail_damaged("it holds a chain that is too long");
  }
}

void require_fitting_nodes(const FileRecord& record) {
  const Manifest& manifest = record.manifest;
  const auto exists = [&](BlockId id) { return id != 0 && id <= record.nodes.size(); };
  RangeSet holes;
  for (const Range& hole : manifest.unwritten) holes.add(hole);
  const auto is_hole = [&](Range range) { return holes.outside(range).empty(); };
  for (size_t block = 0; block < manifest.blocks.size(); ++block) {
    const BlockId id = manifest.blocks[block];
    if (id == 0 && std::ranges::all_of(manifest.map.ranges(block), is_hole)) continue;
    if (!exists(id) || record.node(id).size != manifest.map.describe(block).size) {
      fail_damaged("it names a block that does not fit");
    }
  }
  const auto is_layout = [&](BlockId id) {
    return exists(id) && record.node(id).dtype == DType::bytes;
  };
  if (manifest.layout_blocks.size() > kMostLayoutBlocks ||
      !std::ranges::all_of(manifest.layout_blocks, is_layout)) {
    fail_damaged("its table of tensors does not fit");
  }
}

}  // namespace

Chain FileRecord::chain(BlockId id) const {
  Chain links;
  for (; id != 0; id = node(id).base) links.push_back(node(id));
  std::ranges::reverse(links);
  return links;
}

uint64_t FileRecord::place_of(const BlockRecord& node) const {
  return hash64(objects[node.pack].name.bytes, node.offset) ^ node.hash;
}

Bytes FileRecord::serialize() const {
  WireWriter out;
  out.blob(manifest.serialize());
  out.number(objects.size());
  for (const DataObject& object : objects) {
    out.raw(object.name.bytes);
    out.number(object.size);
  }
  out.number(nodes.size());
  for (const BlockRecord& node : nodes) write_node(node, out);
  if (out.bytes().size() > kFileRecordLimit - kMiB) {
    fail(EFBIG, "it has too many blocks for a remote; save it in shards");
  }
  return compress_metadata(out.bytes());
}

FileRecord FileRecord::parse(ByteView bytes) {
  const Bytes plain = decompress_metadata(bytes, kFileRecordLimit);
  WireReader in(plain);
  FileRecord record{Manifest::parse(in.blob(), kInnerManifestLimit)};
  for (size_t left = in.count(); left > 0; --left) {
    record.objects.push_back({Digest::read(in), in.number()});
    if (record.objects.back().size > kLargestDataObject) fail_damaged("it names a huge object");
  }
  for (size_t left = in.count(); left > 0; --left) {
    record.nodes.push_back(read_node(in, record.nodes.size() + 1, record.objects));
  }
  if (!in.done()) fail_damaged("it has bytes left over");
  require_bounded_work(record.nodes);
  require_fitting_nodes(record);
  return record;
}

}  // namespace ckptfs::remote

#include "store/blocks/manifest.h"

#include "base/error.h"
#include "formats/findings.h"
#include "formats/saturating.h"

namespace ckptfs {
namespace {

void write_ids(WireWriter& writer, const std::vector<BlockId>& ids) {
  writer.number(ids.size());
  BlockId previous = 0;
  for (const BlockId id : ids) {
    writer.signed_number(static_cast<int64_t>(id - std::exchange(previous, id)));
  }
}

std::vector<BlockId> read_ids(WireReader& reader) {
  std::vector<BlockId> ids(reader.count());
  BlockId previous = 0;
  for (BlockId& id : ids) id = previous += reader.signed_number();
  return ids;
}

void write_numbers(WireWriter& writer, const std::vector<uint64_t>& numbers) {
  writer.number(numbers.size());
  for (const uint64_t number : numbers) writer.number(number);
}

std::vector<uint64_t> read_numbers(WireReader& reader) {
  std::vector<uint64_t> numbers(reader.count());
  for (uint64_t& number : numbers) number = reader.number();
  return numbers;
}

void write_tensor(WireWriter& writer, const formats::Tensor& tensor, uint64_t previous_offset) {
  writer.text(tensor.name);
  writer.number(tensor.path.size());
  for (const formats::Key& key : tensor.path) {
    writer.number(static_cast<uint8_t>(key.kind));
    writer.text(key.text);
  }
  writer.number(static_cast<uint8_t>(tensor.dtype));
  writer.text(tensor.foreign_type);
  write_numbers(writer, tensor.shape);
  write_numbers(writer, tensor.strides);
  writer.signed_number(static_cast<int64_t>(tensor.offset - previous_offset));
}

formats::Tensor read_tensor(WireReader& reader, uint64_t previous_offset) {
  formats::Tensor tensor;
  tensor.name = reader.text();
  for (size_t keys = reader.count(); keys > 0; --keys) {
    const uint64_t kind = reader.number();
    if (kind > static_cast<uint8_t>(formats::Key::Kind::position)) {
      fail_damaged("a stored tensor has a key of unknown kind {}", kind);
    }
    tensor.path.push_back({static_cast<formats::Key::Kind>(kind), reader.text()});
  }
  tensor.dtype = dtype_from_number(reader.number());
  tensor.foreign_type = reader.text();
  tensor.shape = read_numbers(reader);
  tensor.strides = read_numbers(reader);
  tensor.offset = previous_offset + reader.signed_number();
  return tensor;
}

bool lies_inside(const formats::Tensor& tensor, uint64_t file_size) {
  return tensor.shape.size() <= formats::kMaxRank &&
         (tensor.strides.empty() || tensor.strides.size() == tensor.shape.size()) &&
         tensor.elements() <= formats::kMaxElements &&
         formats::saturating_add(tensor.offset, tensor.span()) <= file_size;
}

}  // namespace

void write_ranges(WireWriter& writer, const std::vector<Range>& ranges) {
  writer.number(ranges.size());
  uint64_t end = 0;
  for (const Range& range : ranges) {
    writer.number(range.begin - std::exchange(end, range.end));
    writer.number(range.size());
  }
}

std::vector<Range> read_ranges(WireReader& reader, uint64_t file_size) {
  std::vector<Range> ranges(reader.count());
  uint64_t end = 0;
  for (Range& range : ranges) {
    range.begin = formats::saturating_add(end, reader.number());
    range.end = end = formats::saturating_add(range.begin, reader.number());
    if (end > file_size) fail_damaged("a stored range lies outside its file");
  }
  return ranges;
}

std::span<const BlockId> Manifest::stream(size_t index) const {
  return std::span(blocks).subspan(map.first_block(index), map.blocks_in(index));
}

std::vector<BlockId> Manifest::all_blocks() const {
  std::vector<BlockId> all = blocks;
  all.insert(all.end(), layout_blocks.begin(), layout_blocks.end());
  std::erase(all, 0);
  return all;
}

Bytes Manifest::serialize() const {
  WireWriter writer;
  writer.number(map.file_size());
  std::vector<Range> places;
  for (const Extent& extent : map.extents())
    places.push_back({extent.offset, extent.offset + extent.size});
  write_ranges(writer, places);
  for (const Extent& extent : map.extents()) writer.number(static_cast<uint8_t>(extent.dtype));
  write_ids(writer, blocks);
  write_ranges(writer, unwritten);
  write_ids(writer, layout_blocks);
  return compress_metadata(writer.bytes());
}

Manifest Manifest::parse(ByteView bytes, uint64_t size_limit) {
  const Bytes plain = decompress_metadata(bytes, size_limit);
  WireReader reader(plain);
  const uint64_t size = reader.number();
  std::vector<Extent> extents;
  for (const Range& place : read_ranges(reader, size)) {
    extents.push_back({place.begin, place.size(), dtype_from_number(reader.number())});
  }
  Manifest manifest{BlockMap(size, std::move(extents)), read_ids(reader), read_ranges(reader, size),
                    read_ids(reader)};
  if (manifest.blocks.size() != manifest.map.block_count()) {
    fail_damaged("a manifest lists the wrong number of blocks");
  }
  return manifest;
}

codec::BlockShape shape_of_block(const formats::Layout& layout, const BlockMap& map, size_t block) {
  const BlockMap::Block described = map.describe(block);
  codec::BlockShape shape{.dtype = described.dtype};
  if (described.stream != map.filler() && layout.regions[described.stream].row_elements != 0) {
    shape.row_elements = layout.regions[described.stream].row_elements;
    shape.first_column = described.position * codec::kBlockElements % shape.row_elements;
  }
  return shape;
}

Bytes serialize_layout(const formats::Layout& layout) {
  WireWriter writer;
  writer.text(layout.format);
  writer.text(layout.problem);
  writer.number(layout.truncated ? 1 : 0);
  writer.number(layout.tensors.size());
  uint64_t offset = 0;
  for (const formats::Tensor& tensor : layout.tensors) {
    write_tensor(writer, tensor, std::exchange(offset, tensor.offset));
  }
  for (const formats::Region& region : layout.regions) {
    writer.text(region.name);
    writer.number(region.row_elements);
  }
  return writer.take();
}

formats::Layout parse_layout(ByteView bytes, const BlockMap& map) {
  WireReader reader(bytes);
  formats::Layout layout;
  layout.format = reader.text();
  layout.problem = reader.text();
  layout.truncated = reader.number() != 0;
  for (size_t tensors = reader.count(); tensors > 0; --tensors) {
    const uint64_t offset = layout.tensors.empty() ? 0 : layout.tensors.back().offset;
    layout.tensors.push_back(read_tensor(reader, offset));
    if (!lies_inside(layout.tensors.back(), map.file_size())) {
      fail_damaged("a stored tensor lies outside its file");
    }
  }
  for (const Extent& extent : map.extents()) {
    layout.regions.push_back(
        {reader.text(), extent.dtype, extent.offset, extent.size, reader.number()});
  }
  return layout;
}

}  // namespace ckptfs

#include "checkpoint/frameworks/shard_assembly.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/error.h"
#include "checkpoint/joined/rank_parts.h"
#include "formats/saturating.h"
#include "formats/shard_metadata.h"

namespace ckptfs::checkpoint {
namespace {

using formats::quoted_name;
using formats::ShardChunk;
using formats::ShardedTensor;
using formats::ShardItem;
using formats::ShardMetadata;

// A rank's file. torch finds an item in it by its place, and Paddle by its name.
class RankFile {
 public:
  explicit RankFile(SharedFile file) : file_(std::move(file)) {
    for (const formats::Tensor& tensor : file_->layout->tensors) {
      by_name_.emplace(tensor.name, &tensor);
      if (tensor.elements() != 0) by_offset_.emplace(tensor.offset, &tensor);
    }
  }

  const SharedFile& file() const { return file_; }
  bool has_archives() const { return file_->layout->format.starts_with("torch"); }

  const formats::Tensor* find(const ShardItem& item) const {
    if (has_archives()) {
      const auto next = by_offset_.lower_bound(item.offset);
      const bool is_inside = next != by_offset_.end() && next->first - item.offset < item.length;
      return is_inside ? next->second : nullptr;
    }
    const auto named = by_name_.find(item.name);
    return named != by_name_.end() ? named->second : nullptr;
  }

 private:
  SharedFile file_;
  std::unordered_map<std::string_view, const formats::Tensor*> by_name_;
  std::map<uint64_t, const formats::Tensor*> by_offset_;
};

// The elements of its box that a chunk holds.
Range flat_range_of(const ShardChunk& chunk) {
  if (chunk.flattened_range.empty()) return {0, formats::elements_in(chunk.shape)};
  return {chunk.flattened_range[0], std::max(chunk.flattened_range[0], chunk.flattened_range[1])};
}

class ShardAssembler {
 public:
  explicit ShardAssembler(const Folder& folder) : folder_(folder) {}

  void add_metadata(const std::string& name) {
    const SharedFile file = folder_.open(name);
    metadata_path_ = file->path;
    ShardMetadata metadata;
    try {
      metadata = formats::read_shard_metadata(*file->view);
    } catch (const Error& error) {
      fail(EINVAL, "cannot read {}: {}", file->path, error.what());
    }
    is_paddle_ = metadata.writer == ShardMetadata::Writer::paddle;
    std::unordered_map<std::string_view, std::vector<const ShardItem*>> items;
    for (const ShardItem& item : metadata.items) {
      if (item.is_transformed) {
        fail(ENOTSUP,
             "{} was saved through a DCP extension such as compression, which is not "
             "supported",
             quoted_name(item.name));
      }
      items[item.name].push_back(&item);
    }
    for (const auto& [path, size] : metadata.files) open_rank_file(path, size);
    for (const ShardedTensor& whole : metadata.tensors) add_tensor(whole, items[whole.name]);
  }

  AssembledShards finish() && {
    return {
        fmt::format("{}, {} file{}",
                    is_paddle_ ? "Paddle distributed checkpoint" : "torch.distributed.checkpoint",
                    files_.size(), files_.size() == 1 ? "" : "s"),
        std::move(parts_).finish()};
  }

 private:
  using ChunkKey = std::pair<std::vector<uint64_t>, std::vector<uint64_t>>;

  void open_rank_file(const std::string& path, uint64_t size) {
    if (files_.contains(path)) return;
    const RankFile& rank = files_.emplace(path, folder_.open(stored_name_of(path))).first->second;
    if (rank.has_archives() && rank.file()->view->size() != size) {
      fail(EINVAL, "{} has {} bytes where {} says {}; they are from different saves",
           rank.file()->path, rank.file()->view->size(), metadata_path_, size);
    }
  }

  // With safetensors=True, Paddle changes the ending of its files but not of their record.
  std::string stored_name_of(const std::string& path) const {
    if (!is_paddle_ || folder_.has_file(path)) return path;
    const std::string other = path.substr(0, path.rfind('.')) + ".safetensors";
    return folder_.has_file(other) ? other : path;
  }

  void add_tensor(const ShardedTensor& whole, std::vector<const ShardItem*>& items) {
    std::ranges::stable_sort(items, {}, &ShardItem::replica);
    std::map<ChunkKey, std::vector<const ShardItem*>> items_by_chunk;
    for (const ShardItem* item : items) {
      items_by_chunk[{item->chunk.offsets, item->chunk.flattened_range}].push_back(item);
    }
    WholeTensor tensor{.name = whole.name, .shape = whole.shape};
    std::optional<formats::ElementType> type = whole.type;
    std::set<std::pair<ChunkKey, std::vector<uint64_t>>> seen;
    for (const ShardChunk& chunk : whole.chunks) {
      const ChunkKey key{chunk.offsets, chunk.flattened_range};
      if (flat_range_of(chunk).size() == 0 || !seen.emplace(key, chunk.shape).second) continue;
      // A chunk that no item holds leaves a hole, which is reported with the others.
      for (const ShardItem* item : items_by_chunk[key]) {
        if (item->chunk.shape.empty() || item->chunk.shape == chunk.shape) {
          tensor.pieces.push_back(piece_for(*item, chunk, type));
        }
      }
    }
    formats::Tensor typed{.shape = whole.shape};
    formats::set_element_type(typed, type.value_or(formats::ElementType{DType::f32, 4}));
    tensor.dtype = is_paddle_ && typed.dtype == DType::u16 ? DType::bf16 : typed.dtype;
    tensor.foreign_type = typed.foreign_type;
    tensor.shape = typed.shape;
    parts_.add({std::move(tensor), whole.path}, metadata_path_);
  }

  // Sets `type` if the metadata did not.
  Piece piece_for(const ShardItem& item, const ShardChunk& chunk,
                  std::optional<formats::ElementType>& type) const {
    const RankFile& rank = files_.at(item.file);
    const std::string& path = rank.file()->path;
    const formats::Tensor* stored = rank.find(item);
    if (stored == nullptr) {
      const std::string& problem = rank.file()->layout->problem;
      fail(EINVAL, "{} lacks the shard of {} that {} places there{}", path, quoted_name(item.name),
           metadata_path_, problem.empty() ? "" : ": " + problem);
    }
    if (!type) type = {stored->dtype, size_of(stored->dtype), stored->foreign_type};
    // The shape of a foreign type counts bytes in its last dimension.
    const uint64_t scale = type->foreign.empty() ? 1 : type->width;
    const Range range = flat_range_of(chunk);
    Piece piece{.file = rank.file(),
                .stored = stored,
                .count = formats::saturating_multiply(range.size(), scale),
                .first = formats::saturating_multiply(range.begin, scale),
                .offsets = chunk.offsets,
                .shape = chunk.shape};
    if (!piece.shape.empty()) {
      piece.offsets.back() = formats::saturating_multiply(piece.offsets.back(), scale);
      piece.shape.back() = formats::saturating_multiply(piece.shape.back(), scale);
    }
    const bool has_shape = scale == 1 && !chunk.is_flattened && chunk.flattened_range.empty();
    if (stored->elements() != piece.count || !is_of_type(*stored, *type) ||
        (has_shape && piece.count > 1 && stored->shape != chunk.shape)) {
      fail(EINVAL,
           "{} in {} is not of the shape and type that {} gives; they are from different "
           "saves",
           quoted_name(item.name), path, metadata_path_);
    }
    return piece;
  }

  bool is_of_type(const formats::Tensor& stored, const formats::ElementType& type) const {
    if (!type.foreign.empty()) return stored.foreign_type == type.foreign;
    if (stored.dtype == type.coded_as) return true;
    // Paddle saves the types that NumPy lacks as integers.
    const auto is_stand_in = [](DType one, DType other) {
      return (one == DType::u16 && other == DType::bf16) ||
             (size_of(one) == 1 && size_of(other) == 1 && is_float(other) && !is_float(one));
    };
    return is_paddle_ &&
           (is_stand_in(stored.dtype, type.coded_as) || is_stand_in(type.coded_as, stored.dtype));
  }

  const Folder& folder_;
  std::string metadata_path_;
  bool is_paddle_ = false;
  std::map<std::string, RankFile> files_;
  RankParts parts_;
};

}  // namespace

AssembledShards assemble_shards(const Folder& folder, std::span<const std::string> metadata_files) {
  ShardAssembler assembler(folder);
  for (const std::string& name : metadata_files) assembler.add_metadata(name);
  return std::move(assembler).finish();
}

}  // namespace ckptfs::checkpoint

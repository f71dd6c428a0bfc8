#include "ops/reports/tag_summary.h"

#include <algorithm>
#include <map>

namespace ckptfs::ops {
namespace {

// Shares out the stored size of blocks among the bytes that lie in them, each block at most once.
class BlockLedger {
 public:
  explicit BlockLedger(const IndexView& index) : index_(index) {}

  uint64_t charge(const Manifest& manifest, Range range) {
    uint64_t stored = 0;
    while (range.begin < range.end) {
      const BlockMap::Place place = manifest.map.locate(range.begin);
      const uint64_t size = std::min<uint64_t>(place.size, range.size());
      range.begin += size;
      const BlockId id = manifest.blocks[place.block];
      if (id == 0) continue;
      const BlockRecord block = index_.block(id);
      bytes_by_coding_[block.coding] += size;
      uint64_t& charged = charged_[id];
      const uint64_t before = charged;
      charged = std::min<uint64_t>(block.size, charged + size);
      stored += charged * block.stored / block.size - before * block.stored / block.size;
    }
    return stored;
  }

  std::vector<std::string_view> codings() const {
    std::vector<std::pair<codec::Coding, uint64_t>> met(bytes_by_coding_.begin(),
                                                        bytes_by_coding_.end());
    std::ranges::stable_sort(met, std::greater(), [](const auto& one) { return one.second; });
    std::vector<std::string_view> names;
    names.reserve(met.size());
    for (const auto& [coding, bytes] : met) names.push_back(codec::name_of(coding));
    return names;
  }

 private:
  const IndexView& index_;
  std::unordered_map<BlockId, uint64_t> charged_;
  std::map<codec::Coding, uint64_t> bytes_by_coding_;
};

Range range_of_tensor(const formats::Tensor& tensor) {
  return {tensor.offset, tensor.offset + tensor.span()};
}

TensorSummary summarize_tensor(const IndexView& index, const TagFile& file,
                               const Manifest* manifest, const formats::Tensor& tensor) {
  TensorSummary summary{.tensor = &tensor,
                        .role = checkpoint::role_of_tensor(file.path, tensor.name),
                        .bytes = tensor.elements() * size_of(tensor.dtype)};
  if (manifest == nullptr) return summary;
  BlockLedger ledger(index);
  summary.stored_bytes = ledger.charge(*manifest, range_of_tensor(tensor));
  summary.codings = ledger.codings();
  return summary;
}

void summarize_file(const IndexView& index, const TagFile& file, const Manifest* manifest,
                    const NameFilter& filter, BlockLedger& ledger, TagSummary& tag) {
  FileSummary summary{.file = &file, .bytes = file.view->size()};
  if (manifest != nullptr) {
    summary.stored_bytes = BlockLedger(index).charge(*manifest, {0, summary.bytes});
  }
  RangeSet counted;
  const auto count = [&](Range range, ByteShare& share) {
    if (range.size() == 0) return;
    for (const Range& fresh : counted.outside(range)) {
      const uint64_t stored = manifest != nullptr ? ledger.charge(*manifest, fresh) : 0;
      for (ByteShare* sum : {&share, &tag.total}) {
        sum->bytes += fresh.size();
        if (manifest == nullptr) sum->stored_bytes.reset();
        if (sum->stored_bytes) *sum->stored_bytes += stored;
      }
    }
    counted.add(range);
  };
  for (const formats::Tensor& tensor : file.layout->tensors) {
    if (!filter.admits(file.path, tensor.name)) continue;
    summary.tensors.push_back(summarize_tensor(index, file, manifest, tensor));
    ByteShare& share = tag.by_role.at(static_cast<size_t>(summary.tensors.back().role));
    ++share.tensors;
    count(range_of_tensor(tensor), share);
  }
  ByteShare left_out;
  for (const formats::Tensor& tensor : file.layout->tensors) {
    count(range_of_tensor(tensor), left_out);
  }
  count({0, summary.bytes}, tag.non_tensor);
  tag.total.tensors += file.layout->tensors.size();
  tag.files.push_back(std::move(summary));
}

}  // namespace

TagSummary summarize_tag(Tree& tree, const Tag& tag, const NameFilter& filter) {
  filter.require_matches_among(tensors_of(tag));

  // Taken before the index is read, so that it has the blocks of a file that is packed meanwhile.
  std::vector<std::shared_ptr<const Manifest>> manifests;
  manifests.reserve(tag.files.size());
  for (const TagFile& file : tag.files) manifests.push_back(file.view->manifest());
  const IndexView index = tree.store().read();
  BlockLedger ledger(index);
  TagSummary summary;
  for (size_t i = 0; i < tag.files.size(); ++i) {
    summarize_file(index, tag.files[i], manifests[i].get(), filter, ledger, summary);
  }
  return summary;
}

}  // namespace ckptfs::ops

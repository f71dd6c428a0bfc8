#include "ops/transfer/transfer.h"

#include <algorithm>

#include "base/error.h"
#include "ops/transfer/row_mover.h"
#include "ops/transfer/zch_verdict.h"
#include "vfs/joined/elements.h"

namespace ckptfs::ops {
namespace {

bool is_copied_whole(const TensorMatch& pair) {
  return pair.status == TensorMatch::Status::copy || pair.status == TensorMatch::Status::cast;
}

void copy_whole_tensors(const Comparison& comparison, SideWriter& writer,
                        const Progress& progress) {
  uint64_t total = 0;
  for (const TensorMatch& pair : comparison.tensors) {
    if (is_copied_whole(pair)) total += pair.target->elements() * size_of(pair.target->dtype);
  }
  uint64_t done = 0;
  for (const TensorMatch& pair : comparison.tensors) {
    if (!is_copied_whole(pair)) continue;
    const joined::Tensor& target = *pair.target;
    for (uint64_t first = 0; first < target.elements(); first += kChunkElements) {
      Buffer values(std::min(kChunkElements, target.elements() - first) * size_of(target.dtype));
      read_as(target.dtype, *pair.source, first, values.span());
      writer.write(target, first, values.view());
      if (progress) progress(done += values.size(), total);
    }
  }
}

// As in a new table: -1 for ids and their hours, and 0 for their counts.
std::optional<uint8_t> empty_row_byte(std::string_view name) {
  if (name.ends_with(kZchIdentities) || name.ends_with(kZchMetadata)) return 0xff;
  if (name.ends_with(kZchRuntimeMeta)) return 0;
  return std::nullopt;
}

}  // namespace

void transfer_tag(Tree& tree, const Comparison& comparison, const ComparisonOptions& options,
                  const std::string& into, uint64_t row_memory) {
  if (comparison.verdict() == Verdict::incompatible) {
    fail(EINVAL, "{} cannot be transferred to {}", options.source, options.target);
  }
  const auto progress_of = [&](const std::string& stage) {
    return options.progress ? options.progress(stage) : Progress();
  };
  SideWriter writer(tree, comparison.target, into);
  copy_whole_tensors(comparison, writer, progress_of("Copying"));
  for (const TableMatch& match : comparison.tables) {
    if (match.verdict != Verdict::rebucket) continue;
    const RowPlacement placement = place_table(comparison.source, match, options.progress);
    for (const joined::Tensor* member : match.table.members) {
      const TensorMatch& pair = comparison.tensors[comparison.target.entry_of(*member).position];
      if (pair.status != TensorMatch::Status::move) continue;
      move_rows(tree, {*pair.source, *member, placement.new_rows, empty_row_byte(member->name)},
                row_memory, writer, progress_of("Moving " + match.table.name));
    }
  }
  const uint64_t dropped = comparison.dropped();
  std::string note = comparison.verdict() == Verdict::copy ? "copy" : "re-bucket";
  if (dropped > 0) note += fmt::format(", ids dropped: {}", dropped);
  writer.publish({.made_by = "transfer",
                  .inputs = {options.source, options.target},
                  .lossy = dropped > 0,
                  .note = note},
                 progress_of("Packing"));
}

}  // namespace ckptfs::ops

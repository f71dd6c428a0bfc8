#include "ops/transfer/transfer.h"

#include <algorithm>

#include "base/error.h"
#include "checkpoint/joined/elements.h"
#include "ops/transfer/indexed_tag.h"
#include "ops/transfer/zch_placement.h"
#include "ops/transfer/zch_verdict.h"

namespace ckptfs::ops {
namespace {

// Two tensors whose rows are equally long, and of one type or both floats.
struct RowMove {
  const WholeTensor& source;
  const WholeTensor& target;
  std::span<const uint32_t> new_rows;  // for each row of the source, or kNoRow
  // The byte that fills the rows that get none. Without it, they keep the target's values.
  std::optional<uint8_t> filler;
};

using RowVisitor = std::function<void(uint64_t new_row, ByteView values)>;

// Sorts rows by their window of the target. Each window has its own range of a scratch file, which
// takes records of a new row's number and its values.
class RowSpill {
 public:
  RowSpill(Tree& tree, uint64_t row_bytes, uint64_t window_rows, uint64_t windows, uint64_t memory)
      : file_(tree.store().scratch_file()),
        record_bytes_(sizeof(uint32_t) + row_bytes),
        window_rows_(window_rows),
        batch_bytes_(std::max<uint64_t>(std::min(memory / windows, kMiB) / record_bytes_, 1) *
                     record_bytes_),
        windows_(windows) {}

  void add(uint64_t new_row, ByteView values) {
    const uint64_t window = new_row / window_rows_;
    Bytes& batch = windows_[window].batch;
    batch.reserve(batch_bytes_);
    const size_t at = batch.size();
    batch.resize(at + record_bytes_);
    store(batch.data() + at, static_cast<uint32_t>(new_row));
    copy_bytes(values, batch.data() + at + sizeof(uint32_t));
    if (batch.size() == batch_bytes_) flush(window);
  }

  void finish() {
    for (size_t window = 0; window < windows_.size(); ++window) {
      flush(window);
      windows_[window].batch = Bytes();
    }
  }

  void replay(uint64_t window, const RowVisitor& visit) const {
    const uint64_t size = windows_[window].written;
    const uint64_t step = divide_up(kMiB, record_bytes_) * record_bytes_;
    for (uint64_t done = 0; done < size; done += step) {
      Buffer records(std::min(step, size - done));
      file_->read(start_of(window) + done, records.span());
      for (size_t at = 0; at < records.size(); at += record_bytes_) {
        const ByteView record = records.view().subspan(at, record_bytes_);
        visit(load<uint32_t>(record.data()), record.subspan(sizeof(uint32_t)));
      }
    }
  }

 private:
  struct Window {
    Bytes batch;
    uint64_t written = 0;
  };

  uint64_t start_of(uint64_t window) const { return window * window_rows_ * record_bytes_; }

  void flush(uint64_t window) {
    auto& [batch, written] = windows_[window];
    if (batch.empty()) return;
    file_->write(start_of(window) + written, batch);
    written += batch.size();
    batch.clear();
  }

  std::unique_ptr<File> file_;
  uint64_t record_bytes_;
  uint64_t window_rows_;
  uint64_t batch_bytes_;
  std::vector<Window> windows_;
};

// Writes all rows of the target, in order, and reads each block once. It holds about `memory` bytes
// of rows; more than that pass through a nameless file in the store's folder.
void move_rows(Tree& tree, const RowMove& move, uint64_t memory, WholeTensorWriter& writer,
               const Progress& progress) {
  const uint64_t rows = move.target.shape[0];
  const uint64_t row_elements = move.target.elements() / rows;
  const uint64_t width = size_of(move.target.dtype);
  const uint64_t row_bytes = row_elements * width;
  if (row_bytes == 0) return;
  uint64_t done = 0;
  const auto advance = [&](uint64_t bytes) {
    if (progress) progress(done += bytes, (move.new_rows.size() + rows) * row_bytes);
  };
  const auto read_source = [&](const RowVisitor& visit) {
    const uint64_t step = divide_up(kChunkElements, row_elements);
    for (uint64_t first = 0; first < move.new_rows.size(); first += step) {
      const uint64_t count = std::min(step, move.new_rows.size() - first);
      Buffer values(count * row_bytes);
      read_as(move.target.dtype, move.source, first * row_elements, values.span());
      for (uint64_t i = 0; i < count; ++i) {
        const uint32_t new_row = move.new_rows[first + i];
        if (new_row != kNoRow) visit(new_row, values.view().subspan(i * row_bytes, row_bytes));
      }
      advance(values.size());
    }
  };

  const uint64_t window_rows = std::clamp<uint64_t>(memory / row_bytes, 1, rows);
  std::optional<RowSpill> spill;
  if (window_rows < rows) {
    spill.emplace(tree, row_bytes, window_rows, divide_up(rows, window_rows), memory);
    read_source([&](uint64_t new_row, ByteView values) { spill->add(new_row, values); });
    spill->finish();
  }
  Buffer memory_of_window(window_rows * row_bytes);
  for (uint64_t first = 0; first < rows; first += window_rows) {
    const MutableBytes window =
        memory_of_window.span().first(std::min(window_rows, rows - first) * row_bytes);
    const auto for_each_part = [&](const std::function<void(uint64_t, MutableBytes)>& body) {
      for (uint64_t at = 0; at < window.size(); at += kChunkElements * width) {
        body(first * row_elements + at / width,
             window.subspan(at, std::min(kChunkElements * width, window.size() - at)));
      }
    };
    for_each_part([&](uint64_t element, MutableBytes part) {
      if (!move.filler) return checkpoint::read_elements(move.target, element, part);
      std::ranges::fill(part, *move.filler);
    });
    const RowVisitor put = [&](uint64_t new_row, ByteView values) {
      copy_bytes(values, window.data() + (new_row - first) * row_bytes);
    };
    if (spill) {
      spill->replay(first / window_rows, put);
    } else {
      read_source(put);
    }
    for_each_part([&](uint64_t element, MutableBytes part) {
      writer.write(move.target, element, part);
      advance(part.size());
    });
  }
}

bool is_copied_whole(const TensorMatch& pair) {
  return pair.status == TensorMatch::Status::copy || pair.status == TensorMatch::Status::cast;
}

void copy_whole_tensors(const Comparison& comparison, WholeTensorWriter& writer,
                        const Progress& progress) {
  uint64_t total = 0;
  for (const TensorMatch& pair : comparison.tensors) {
    if (is_copied_whole(pair)) total += pair.target->elements() * size_of(pair.target->dtype);
  }
  uint64_t done = 0;
  for (const TensorMatch& pair : comparison.tensors) {
    if (!is_copied_whole(pair)) continue;
    const WholeTensor& target = *pair.target;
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

bool transfer_tag(Tree& tree, const Comparison& comparison, const ComparisonOptions& options,
                  const TransferOptions& transfer) {
  if (comparison.verdict() == Verdict::incompatible) return false;
  const uint64_t dropped = comparison.dropped();
  if (dropped > 0 && !transfer.allows_drop) return false;
  const auto progress_of = [&](const std::string& stage) {
    return options.progress ? options.progress(stage) : Progress();
  };
  WholeTensorWriter writer(tree, comparison.target, transfer.into);
  copy_whole_tensors(comparison, writer, progress_of("Copying"));
  for (const TableMatch& match : comparison.tables) {
    if (match.verdict != Verdict::rebucket) continue;
    const RowPlacement placement = place_table(comparison.source, match, options.progress);
    for (const WholeTensor* member : match.table.members) {
      const TensorMatch& pair = comparison.tensors[comparison.target.entry_of(*member).position];
      if (pair.status != TensorMatch::Status::move) continue;
      move_rows(tree, {*pair.source, *member, placement.new_rows, empty_row_byte(member->name)},
                transfer.row_memory, writer, progress_of("Moving " + match.table.name));
    }
  }
  std::string note = comparison.verdict() == Verdict::copy ? "copy" : "re-bucket";
  if (dropped > 0) note += fmt::format(", ids dropped: {}", dropped);
  writer.publish({.made_by = "transfer",
                  .inputs = {options.source, options.target},
                  .lossy = dropped > 0,
                  .note = note},
                 progress_of("Packing"));
  return true;
}

}  // namespace ckptfs::ops

#include "ops/transfer/row_mover.h"

#include <algorithm>
#include <mutex>

#include "ops/transfer/zch_placement.h"
#include "store/store.h"
#include "vfs/joined/elements.h"

namespace ckptfs::ops {
namespace {

using RowVisitor = std::function<void(uint64_t new_row, ByteView values)>;

// It loses its name at once, so that no end of this process leaves its data behind.
std::unique_ptr<File> open_row_scratch(Tree& tree) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  Os& os = tree.store().os();
  const std::string path = tree.store().folder.path() + "/scratch";
  auto file = os.open(path, Os::Open::replace);
  os.remove(path);
  return file;
}

// Sorts rows by their window of the target. Each window has its own range of a scratch file, which
// takes records of a new row's number and its values.
class RowSpill {
 public:
  RowSpill(Tree& tree, uint64_t row_bytes, uint64_t window_rows, uint64_t windows, uint64_t memory)
      : file_(open_row_scratch(tree)),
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

}  // namespace

void move_rows(Tree& tree, const RowMove& move, uint64_t memory, SideWriter& writer,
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
      if (!move.filler) return joined::read_elements(move.target, element, part);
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

}  // namespace ckptfs::ops

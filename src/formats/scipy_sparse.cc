#include "formats/scipy_sparse.h"

#include <algorithm>

#include "base/error.h"
#include "formats/saturating.h"

namespace ckptfs::formats {
namespace {

// Gives the integers of an array one by one.
class IndexStream {
 public:
  IndexStream(NpzStream stream, std::string_view name, uint64_t count)
      : stream_(std::move(stream)), name_(name), type_(stream_.array().type), left_(count) {
    if (!type_.foreign.empty() || !can_index(type_.coded_as)) {
      fail_damaged("its array '{}' does not hold integers", name);
    }
    if (stream_.elements() != count) {
      fail_damaged("its array '{}' has {} values instead of {}", name, stream_.elements(), count);
    }
  }

  uint64_t next_below(uint64_t limit) {
    if (used_ == batch_.size()) {
      if (left_ == 0) fail_damaged("its array '{}' does not cover all values", name_);
      const uint64_t count = std::min(left_, kEntryBatch);
      batch_.resize(count * type_.width);
      stream_.read(batch_);
      left_ -= count;
      used_ = 0;
    }
    const WideInteger value = load_integer(type_.coded_as, &batch_[used_]);
    used_ += type_.width;
    if (value < 0 || value >= limit) {
      fail_damaged("{} in its array '{}' is out of range", value, name_);
    }
    return static_cast<uint64_t>(value);
  }

 private:
  NpzStream stream_;
  std::string_view name_;
  ElementType type_;
  uint64_t left_;
  Bytes batch_;
  size_t used_ = 0;
};

// Turns `indptr` into the row (or for CSC the column) of each entry.
class PointerStream {
 public:
  PointerStream(NpzStream stream, uint64_t lines, uint64_t entries)
      : pointers_(std::move(stream), "indptr", lines + 1), lines_(lines), entries_(entries) {
    pointers_.next_below(1);
  }

  uint64_t line_of(uint64_t entry) {
    while (entry >= line_end_) begin_line();
    return begun_ - 1;
  }

  void finish() {
    while (begun_ < lines_) begin_line();
  }

 private:
  void begin_line() {
    const uint64_t end = pointers_.next_below(entries_ + 1);
    if (end < line_end_) fail_damaged("its array 'indptr' is not in rising order");
    line_end_ = end;
    ++begun_;
  }

  IndexStream pointers_;
  uint64_t lines_;
  uint64_t entries_;
  uint64_t begun_ = 0;
  uint64_t line_end_ = 0;
};

template <typename PositionOf>
void scan_matrix_values(NpzStream& data, const EntryVisitor& visit, PositionOf position_of) {
  const uint64_t count = data.elements();
  std::vector<uint64_t> positions;
  Bytes values;
  for (uint64_t entry = 0; entry < count;) {
    positions.resize(std::min(count - entry, kEntryBatch));
    for (uint64_t& position : positions) position = position_of(entry++);
    values.resize(positions.size() * data.array().type.width);
    data.read(values);
    visit(positions, values);
  }
}

}  // namespace

ScipyMatrix::ScipyMatrix(const ByteSource& file) : file_(file) {
  const auto archive = zip_ending_at(file, file.size());
  if (!archive) fail_damaged("it ends before its zip directory");
  archive_ = *archive;
  entries_ = zip_entries(file, archive_);
  read_format();
  read_shape();
  const NpzStream data = open("data");
  const ElementType& type = data.array().type;
  if (!type.foreign.empty() || type.coded_as == DType::bytes) {
    fail(ENOTSUP, "its values are of type {}; save real numbers", quoted_name(type.foreign));
  }
  if (data.elements() > kMaxElements) fail(EFBIG, "it has too many values");
  dtype_ = type.coded_as;
}

NpzStream ScipyMatrix::open(std::string_view array) const {
  const auto entry = std::ranges::find(entries_, fmt::format("{}.npy", array), &ZipEntry::name);
  if (entry == entries_.end()) {
    fail_damaged("it has no array '{}'; write a matrix with scipy.sparse.save_npz", array);
  }
  return {file_, archive_, *entry};
}

void ScipyMatrix::read_format() {
  NpzStream stream = open("format");
  if (stream.elements() != 1 || stream.array().type.width > 64) fail_damaged("it names no format");
  Bytes text(stream.array().type.width);
  stream.read(text);
  std::erase(text, 0);  // as bytes or as UTF-32
  format_ = text_of(text);
  if (format_ != "csr" && format_ != "csc" && format_ != "coo") {
    fail(ENOTSUP, "it is a {} matrix; convert it with .tocsr()", quoted_name(format_));
  }
}

void ScipyMatrix::read_shape() {
  NpzStream stream = open("shape");
  const uint64_t rank = stream.elements();
  if (rank != 2 && (rank != 1 || format_ != "csr")) {
    fail(ENOTSUP, "it has {} dimensions; reshape it to two", rank);
  }
  IndexStream extents(std::move(stream), "shape", rank);
  if (rank == 2) rows_ = extents.next_below(kMaxElements);
  columns_ = extents.next_below(kMaxElements);
  if (saturating_multiply(rows_, columns_) > kMaxElements) fail(EFBIG, "its shape is too large");
}

void ScipyMatrix::scan(const EntryVisitor& visit) const {
  NpzStream data = open("data");
  const uint64_t count = data.elements();
  if (format_ == "coo") {
    IndexStream row(open("row"), "row", count);
    IndexStream column(open("col"), "col", count);
    scan_matrix_values(data, visit, [&](uint64_t /*entry*/) {
      return row.next_below(rows_) * columns_ + column.next_below(columns_);
    });
    return;
  }
  const bool by_row = format_ == "csr";
  PointerStream lines(open("indptr"), by_row ? rows_ : columns_, count);
  IndexStream places(open("indices"), "indices", count);
  scan_matrix_values(data, visit, [&](uint64_t entry) {
    const uint64_t line = lines.line_of(entry);
    const uint64_t place = places.next_below(by_row ? columns_ : rows_);
    return by_row ? line * columns_ + place : place * columns_ + line;
  });
  lines.finish();
}

}  // namespace ckptfs::formats

#pragma once

#include <string>
#include <unordered_map>

#include "formats/layout.h"

namespace ckptfs::formats {

// Limits that hold for every format.
inline constexpr size_t kMaxRank = 32;
inline constexpr uint64_t kMaxTableBytes = 64 * kMiB;  // about 300,000 tensors with usual names
// A view may repeat its elements, so the file's size does not bound it.
inline constexpr uint64_t kMaxElements = uint64_t{1} << 48;

// Collects what a reader finds and turns it into a Layout that keeps its promises, so that no
// reader has to check bounds or overlaps. Not thread-safe.
class Findings {
 public:
  explicit Findings(uint64_t file_size) : file_size_(file_size) {}

  // For a reader that learns the exact format only while it reads.
  void set_format(std::string_view format) { layout_.format = format; }

  // What makes no sense or lies outside the file is left out and noted as a problem. Both throw
  // once the table takes more than kMaxTableBytes.
  bool add(Tensor tensor);  // returns whether it was kept
  // Needed only for bytes that tensors view in part, or that no tensor describes. Any tensor that
  // touches no such region gets a region of its own.
  void add(Region storage);

  // The first problem is the one that is kept, unless the reader gives up later.
  void note_problem(std::string_view problem);
  void note_truncated(std::string_view problem);
  void note_gave_up(std::string_view reason) { layout_.problem = reason; }

  Layout finish() &&;

 private:
  void keep(Region region);
  bool fits(std::string_view name, uint64_t offset, uint64_t size);
  void charge(uint64_t bytes);

  uint64_t file_size_;
  uint64_t table_bytes_ = 0;
  Layout layout_;
  std::unordered_map<uint64_t, uint64_t> uses_by_name_hash_;
};

// Whether its elements lie in order and without gaps, whatever its strides say of unit axes.
bool is_row_major(const Tensor& tensor);

// A name from a file, made fit to stand in a message.
std::string quoted_name(std::string_view name);

}  // namespace ckptfs::formats

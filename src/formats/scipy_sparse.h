#pragma once

#include "formats/npz_stream.h"
#include "formats/sparse_entries.h"

namespace ckptfs::formats {

// A CSR, CSC or COO matrix as scipy.sparse.save_npz writes it. Throws a damage error for nonsense,
// EFBIG past a limit, and ENOTSUP for SciPy's other formats. Borrows `file`. Thread-safe.
class ScipyMatrix {
 public:
  explicit ScipyMatrix(const ByteSource& file);

  // An array of one dimension counts as one row.
  uint64_t rows() const { return rows_; }
  uint64_t columns() const { return columns_; }
  DType dtype() const { return dtype_; }

  // In the file's order and constant memory. Every position lies inside the matrix. Damage may
  // show only after entries have been visited.
  void scan(const EntryVisitor& visit) const;

 private:
  NpzStream open(std::string_view array) const;
  void read_format();
  void read_shape();

  const ByteSource& file_;
  ZipArchive archive_;
  std::vector<ZipEntry> entries_;
  std::string format_;
  uint64_t rows_ = 1;
  uint64_t columns_ = 0;
  DType dtype_ = DType::bytes;
};

}  // namespace ckptfs::formats

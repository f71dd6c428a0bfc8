// The input is an update for `apply`.

#include <set>

#include "base/text.h"
#include "formats/safetensors.h"
#include "formats/scipy_sparse.h"
#include "fuzz/target.h"
#include "support/files.h"

namespace ckptfs::fuzz {
namespace {

bool check_scipy_matrix(ByteView file) {
  const MemorySource source(file);
  try {
    const formats::ScipyMatrix matrix(source);
    matrix.scan([&](std::span<const uint64_t> positions, ByteView values) {
      require(values.size() == positions.size() * size_of(matrix.dtype()),
              "each position has a value");
      for (const uint64_t position : positions) {
        require(position < matrix.rows() * matrix.columns(), "an entry lies inside its matrix");
      }
    });
  } catch (const Error& error) {
    require(std::set{EBADMSG, EFBIG, ENOTSUP}.contains(error.code()),
            "the error is one that the header names");
    require(printable(error.what()) == error.what(), "an error is safe to print");
    return false;
  }
  return true;
}

std::vector<Bytes> scipy_matrix_seeds() {
  return {test::read_fixture("scipy/csr.npz"), test::read_fixture("scipy/csc.npz"),
          test::read_fixture("scipy/coo.npz"), test::read_fixture("scipy/stored.npz")};
}

bool check_safetensors_metadata(ByteView file) {
  const formats::Layout layout = formats::inspect(MemorySource(file));
  if (layout.format != "safetensors" || !layout.problem.empty()) return false;
  const auto metadata = formats::safetensors_metadata(MemorySource(file));
  const Bytes again = formats::safetensors_header({}, metadata);
  require(formats::safetensors_metadata(MemorySource(again)) == metadata,
          "metadata survives being written");
  return !metadata.empty();
}

std::vector<Bytes> safetensors_metadata_seeds() {
  return {formats::safetensors_header({}, {{"mode", "add"}, {"dtype", "\"\n"}, {"", ""}})};
}

}  // namespace

std::vector<Target> update_targets() {
  return {{"scipy", check_scipy_matrix, scipy_matrix_seeds},
          {"safetensors_metadata", check_safetensors_metadata, safetensors_metadata_seeds}};
}

}  // namespace ckptfs::fuzz

#include "codec/codec.h"

#include <array>
#include <cmath>

#include "base/error.h"
#include "codec/delta.h"
#include "codec/dense.h"
#include "codec/factored.h"
#include "codec/low_rank.h"
#include "codec/lz.h"
#include "codec/scaled.h"
#include "codec/untyped.h"

namespace ckptfs::codec {
namespace {

constexpr std::array<std::string_view, 11> kCodingNames = {
    "raw",           "lz4",  "dense",    "sparse_delta", "dense_delta", "patch",
    "retyped_delta", "cast", "low_rank", "scaled",       "factored"};

// A delta ties a block to its base, so it must be clearly smaller than the block alone.
constexpr double kMostDeltaShare = 0.97;

// A coding that beats the estimate of another by more than this spares making that one.
constexpr double kSureWinShare = 0.99;

bool is_block_size(DType dtype, size_t bytes) {
  return bytes != 0 && bytes % size_of(dtype) == 0 && bytes / size_of(dtype) <= kBlockElements;
}

void check_block(DType dtype, ByteView block) {
  if (!is_block_size(dtype, block.size())) {
    fail(EINVAL, "{} bytes are not 1 to {} whole {} values", block.size(), kBlockElements,
         name_of(dtype));
  }
}

Change change_of(DType dtype, ByteView block, ByteView base) {
  check_block(dtype, block);
  if (base.size() != block.size()) {
    fail(EINVAL, "a block of {} bytes cannot have a base of {}", block.size(), base.size());
  }
  return {element_of(dtype), block, base};
}

Rows rows_of(const BlockShape& shape) {
  constexpr uint64_t kShortestRow = 8;  // below this, a row's scale costs more than it saves
  if (shape.row_elements < kShortestRow || shape.row_elements > kBlockElements) return {};
  return {shape.row_elements, shape.first_column % shape.row_elements};
}

uint32_t to_cost(double nanos) {
  return 1 + static_cast<uint32_t>(nanos / 1000);
}

Encoded finish(Coding coding, Proposal proposal) {
  return {coding, proposal.out.take(), to_cost(proposal.nanos)};
}

double estimate_lz4(ByteView block) {
  constexpr size_t kPieces = 4;
  constexpr size_t kPiece = 8 * kKiB;
  const auto packed_size = [](ByteView bytes) {
    const std::optional<Proposal> packed = pack_lz4(bytes, bytes.size());
    return static_cast<double>(packed ? packed->size() : bytes.size());
  };
  if (block.size() <= kPieces * kPiece) return packed_size(block);
  double bytes = 0;
  for (size_t piece = 0; piece < kPieces; ++piece) {
    bytes += packed_size(block.subspan((block.size() - kPiece) * piece / (kPieces - 1), kPiece));
  }
  return bytes * static_cast<double>(block.size()) / (kPieces * kPiece);
}

void read_structured(Coding coding, const Element& element, WireReader& in, MutableBytes block) {
  if (coding == Coding::dense) {
    read_dense(element, in, block);
  } else if (coding == Coding::factored) {
    read_factored(element, in, block);
  } else if (coding == Coding::patch) {
    apply_patch(in, block);
  } else if (coding == Coding::retyped_delta) {
    apply_retyped_delta(in, block);
  } else if (coding == Coding::sparse_delta || coding == Coding::dense_delta) {
    apply_delta(coding, element, in, block);
  } else {
    fail_damaged("a {} block cannot be decoded in place", name_of(coding));
  }
}

}  // namespace

std::string_view name_of(Coding coding) {
  return kCodingNames.at(static_cast<size_t>(coding));
}

Coding coding_from_number(uint64_t number) {
  if (number >= kCodingNames.size()) fail_damaged("unknown block coding {}", number);
  return static_cast<Coding>(number);
}

uint32_t dense_cost(DType dtype, size_t block_bytes) {
  constexpr double kExponentBits = 2.7;
  const auto bytes = static_cast<double>(block_bytes);
  if (dtype == DType::bytes) return to_cost(nanos::kPerLz4Byte * bytes);
  const double count = bytes / static_cast<double>(size_of(dtype));
  return to_cost(nanos::kPerJoinedByte * bytes + nanos::kPerHuffmanTable +
                 (nanos::kPerHuffmanSymbol + nanos::kPerHuffmanBit * kExponentBits) * count);
}

Encoded encode_alone(const BlockShape& shape, ByteView block) {
  check_block(shape.dtype, block);
  if (shape.dtype == DType::bytes) {
    std::optional<Proposal> packed = pack_lz4(block, block.size() - 1 - block.size() / 64);
    if (packed) return finish(Coding::lz4, std::move(*packed));
  } else {
    const Element element = element_of(shape.dtype);
    std::optional<Proposal> factored;
    if (estimate_factored_saving(element, block, rows_of(shape)) > 0) {
      factored = propose_factored(element, block, rows_of(shape));
      if (factored->size() >= block.size()) factored.reset();
    }
    const double dense_nanos = 1000.0 * dense_cost(shape.dtype, block.size());
    if (factored && factored->burden() < kSureWinShare * estimate_dense(element, block) +
                                             dense_nanos * kBytesPerNano) {
      return finish(Coding::factored, std::move(*factored));
    }
    Proposal dense = propose_dense(element, block);
    if (factored && factored->burden() < dense.burden()) {
      return finish(Coding::factored, std::move(*factored));
    }
    if (dense.size() < block.size()) return finish(Coding::dense, std::move(dense));
  }
  return {Coding::raw, Bytes(block.begin(), block.end()),
          to_cost(nanos::kPerCopiedByte * static_cast<double>(block.size()))};
}

std::optional<Encoded> encode_delta(const BlockShape& shape, ByteView block, ByteView base,
                                    double least_saving) {
  const Change change = change_of(shape.dtype, block, base);
  const auto alone = static_cast<double>(estimate_alone(shape, block));
  const double limit = std::min(kMostDeltaShare * alone, alone - least_saving);
  std::optional<Candidate> best = shape.dtype == DType::bytes
                                      ? propose_untyped_delta(block, base, limit)
                                      : propose_delta(change, rows_of(shape), limit);
  if (!best || static_cast<double>(best->proposal.size()) >= limit) return std::nullopt;
  return finish(best->coding, std::move(best->proposal));
}

size_t estimate_alone(const BlockShape& shape, ByteView block) {
  check_block(shape.dtype, block);
  const Element element = element_of(shape.dtype);
  const double bytes = shape.dtype == DType::bytes
                           ? estimate_lz4(block)
                           : estimate_dense(element, block) -
                                 estimate_factored_saving(element, block, rows_of(shape));
  return std::min(block.size(), static_cast<size_t>(std::ceil(std::max(bytes, 1.0))));
}

void check_decoded_size(DType dtype, size_t bytes) {
  if (!is_block_size(dtype, bytes)) {
    fail_damaged("{} bytes make no block of {} values", bytes, name_of(dtype));
  }
}

void decode(Coding coding, DType dtype, ByteView payload, MutableBytes block, ByteView extra) {
  check_decoded_size(dtype, block.size());
  if (coding == Coding::lz4) {
    unpack_lz4(payload, block);
    return;
  }
  WireReader in(payload);
  if (coding == Coding::raw) {
    copy_bytes(in.raw(block.size()), block.data());
  } else if (coding == Coding::low_rank) {
    apply_low_rank(dtype, in, block, extra);
  } else if (coding == Coding::scaled) {
    apply_scaled(dtype, in, block);
  } else {
    read_structured(coding, element_of(dtype), in, block);
  }
  if (!in.done()) fail_damaged("a {} block has bytes left over", name_of(coding));
}

}  // namespace ckptfs::codec

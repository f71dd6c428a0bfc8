#include "store/contents/staging_sums.h"

#include "base/hash.h"

namespace ckptfs {

uint32_t StagingSums::read_chunk(const ByteSource& file, const RangeSet& written, uint64_t chunk,
                                 MutableBytes out) {
  const Range whole = range_of(chunk);
  uint64_t sum = 0;
  for (const Range& range : written.inside(whole)) {
    const MutableBytes part = out.subspan(range.begin - whole.begin, range.size());
    file.read(range.begin, part);
    sum = hash64(part, sum + range.begin);
  }
  return static_cast<uint32_t>(sum);
}

std::vector<uint64_t> StagingSums::chunks_in(Range range) const {
  std::vector<uint64_t> chunks;
  if (range.begin >= range.end) return chunks;
  const auto end = by_chunk_.upper_bound(chunk_at(range.end - 1));
  for (auto one = by_chunk_.lower_bound(chunk_at(range.begin)); one != end; ++one) {
    chunks.push_back(one->first);
  }
  return chunks;
}

std::vector<uint64_t> StagingSums::missing(const RangeSet& written) const {
  std::vector<uint64_t> chunks;
  for (const Range& range : written.all()) {
    for (uint64_t chunk = chunk_at(range.begin); chunk <= chunk_at(range.end - 1); ++chunk) {
      if (!has(chunk) && (chunks.empty() || chunks.back() != chunk)) chunks.push_back(chunk);
    }
  }
  return chunks;
}

void StagingSums::drop(Range range) {
  for (const uint64_t chunk : chunks_in(range)) by_chunk_.erase(chunk);
}

void StagingSums::write(WireWriter& out) const {
  out.number(by_chunk_.size());
  uint64_t previous = 0;
  for (const auto& [chunk, sum] : by_chunk_) {
    out.number(chunk - std::exchange(previous, chunk));
    out.number(sum);
  }
}

StagingSums StagingSums::read(WireReader& in) {
  StagingSums sums;
  uint64_t chunk = 0;
  for (size_t left = in.count(); left > 0; --left) {
    chunk += in.number();
    sums.set(chunk, static_cast<uint32_t>(in.number()));
  }
  return sums;
}

}  // namespace ckptfs

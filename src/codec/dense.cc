#include "codec/dense.h"

#include "codec/histogram.h"
#include "codec/kernels.h"
#include "codec/lz.h"
#include "codec/sample.h"
#include "codec/stream.h"

namespace ckptfs::codec {
namespace {

class SplitValues {
 public:
  SplitValues(const Element& element, ByteView values)
      : storage_(values.size()), count_(element.count(values)) {
    Planes planes{};
    for (size_t p = 0; p < element.width; ++p) planes[p] = storage_.data() + p * count_;
    kernels::split_planes(element, values, planes);
  }

  ByteView plane(size_t index) const { return storage_.view().subspan(index * count_, count_); }

 private:
  Buffer storage_;
  size_t count_;
};

// lz4 hurries through a float's mantissa unless it repeats, so it tells cheaply whether zstd is
// worth its time.
bool may_repeat(const Element& element, const SplitValues& split) {
  if (!element.is_float()) return true;
  const ByteView mantissas = split.plane(std::max(element.width, 2U) - 2);
  return pack_lz4(mantissas, mantissas.size() * 15 / 16).has_value();
}

}  // namespace

Proposal propose_dense(const Element& element, ByteView values) {
  const SplitValues split(element, values);
  const auto write = may_repeat(element, split) ? write_repetitive_stream : write_stream;
  Proposal proposal{.nanos = nanos::kPerJoinedByte * static_cast<double>(values.size())};
  for (size_t p = 0; p < element.width; ++p) write(split.plane(p), proposal);
  return proposal;
}

void read_dense(const Element& element, WireReader& in, MutableBytes values) {
  std::array<DecodedStream, 8> streams;
  ConstPlanes planes{};
  for (size_t p = 0; p < element.width; ++p) {
    streams[p] = DecodedStream(in, element.count(values));
    planes[p] = streams[p].symbols().data();
  }
  if (element.width == 1) {
    copy_bytes(streams[0].symbols(), values.data());
  } else {
    kernels::join_planes(element, planes, values);
  }
}

double estimate_dense(const Element& element, ByteView values) {
  const size_t count = element.count(values);
  // Long runs of one value cost next to nothing, so they are left out.
  Scratch<uint8_t> sample(kSampleSize * element.width);
  size_t sampled = 0;
  size_t kept = 0;
  for_each_sampled(count, [&](size_t index) {
    constexpr size_t kLongRun = 32;
    ++sampled;
    const uint8_t* const value = &values[index * element.width];
    if (index + kLongRun < count && value[0] == value[element.width] &&
        std::memcmp(value, value + element.width, kLongRun * element.width) == 0) {
      return;
    }
    store(sample.data() + kept++ * element.width, element.at(values, index));
  });
  double bytes = 2.0 * element.width;
  if (kept == 0) return bytes;
  const size_t coded = count * kept / sampled;
  const SplitValues split(element, sample.view().first(kept * element.width));
  for (size_t p = 0; p < element.width; ++p) {
    const double bits = estimate_symbol_bits(histogram_of(split.plane(p)), coded);
    bytes += bits / 8 * static_cast<double>(coded);
  }
  return bytes;
}

}  // namespace ckptfs::codec

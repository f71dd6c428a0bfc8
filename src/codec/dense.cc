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

// lz4 hurries through data without repeats, so it tells cheaply whether zstd is worth its time.
bool may_repeat(const Element& element, ByteView values, size_t entropy_coded_size) {
  constexpr size_t kFewestBytes = 64;
  if (entropy_coded_size < kFewestBytes) return false;
  if (!element.is_float()) return true;
  const size_t limit = std::min(entropy_coded_size * 3 / 2, values.size() * 15 / 16);
  return pack_lz4(values, limit).has_value();
}

}  // namespace

Draft draft_dense(const Element& element, ByteView values) {
  const SplitValues split(element, values);
  const auto draft_planes = [&](auto write) {
    Draft draft{.nanos = nanos::kPerJoinedByte * static_cast<double>(values.size())};
    for (size_t p = 0; p < element.width; ++p) write(split.plane(p), draft);
    return draft;
  };
  Draft draft = draft_planes(write_stream);
  if (may_repeat(element, values, draft.size())) return draft_planes(write_repetitive_stream);
  return draft;
}

void read_dense(const Element& element, WireReader& in, MutableBytes values) {
  std::array<DecodedStream, 8> streams;
  ConstPlanes planes{};
  for (size_t p = 0; p < element.width; ++p) {
    streams[p] = DecodedStream(in, element.count(values));
    planes[p] = streams[p].symbols().data();
  }
  if (element.width == 1) {
    std::ranges::copy(streams[0].symbols(), values.data());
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

#include "codec/checks.h"

#include "codec/element.h"

namespace ckptfs::test {

void plant_special_values(DType dtype, size_t count, std::mt19937_64& random, Bytes& values) {
  const codec::Element element = codec::element_of(dtype);
  const uint64_t top = uint64_t{1} << (element.bits() - 1);
  const uint64_t infinity = element.exponent_mask << element.mantissa_bits;
  const uint64_t least_normal = uint64_t{1} << element.mantissa_bits;
  for (size_t i = 0; i < count; ++i) {
    const uint64_t noise = random();
    const std::array<uint64_t, 9> magnitudes = {
        0,       1,    least_normal - 1, least_normal, infinity - 1, infinity, infinity | noise,
        top - 1, noise};
    uint64_t value = magnitudes[random() % magnitudes.size()];
    value ^= random() % 2 * top;
    std::memcpy(&values[random() % element.count(values) * element.width], &value, element.width);
  }
}

Pair arbitrary_pair(uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto one_of = [&](std::initializer_list<double> options) {
    return options.begin()[random() % options.size()];
  };
  Training training{.dtype = dtype_from_number(seed % kDTypeCount), .seed = seed};
  const auto most = static_cast<size_t>(one_of({1, 20, 300, 3000, 3000, 40000}));
  training.count = 1 + random() % most;
  training.step = one_of({1e-6, 3e-5, 1e-3, 0.02, 0.3, 5});
  training.touched = one_of({0, 0.002, 0.05, 0.3, 0.6, 1, 1, 1});
  training.row = static_cast<size_t>(one_of({0, 0, 0, 3, 8, 61, 1000}));
  Pair pair = train(training);
  if (training.dtype == DType::bf16 && random() % 3 == 0) pair = widened(pair);
  if (training.row != 0) {
    // A block may start in the middle of a row.
    pair.shape.first_column = random() % std::min(training.row, training.count);
    const auto cut = static_cast<ptrdiff_t>(pair.shape.first_column * size_of(pair.shape.dtype));
    pair.base.erase(pair.base.begin(), pair.base.begin() + cut);
    pair.next.erase(pair.next.begin(), pair.next.begin() + cut);
  }
  for (Bytes* values : {&pair.base, &pair.next}) {
    const double share = one_of({0, 0, 0.002, 0.1});
    const auto count = static_cast<size_t>(share * static_cast<double>(training.count + 9));
    plant_special_values(pair.shape.dtype, count, random, *values);
  }
  return pair;
}

Pair moved_text(size_t size) {
  std::mt19937_64 random(size);
  std::string text;
  while (text.size() < size) text += "{\"loss\": " + std::to_string(random() % 1000000) + "},";
  const auto cut = [&] { return Bytes(text.data(), text.data() + size); };
  Pair pair{{DType::bytes}, cut()};
  text.insert(size / 50, "\"new\"");
  pair.next = cut();
  return pair;
}

}  // namespace ckptfs::test

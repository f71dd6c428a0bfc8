#include "store/packing/signature.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "base/hash.h"
#include "base/text.h"

namespace ckptfs {
namespace {

// A sample is a value's top two bytes, which show dense drift, and a one-byte hash of the values
// after it, which shows sparse change. Hashed lengths vary so as to tell all densities apart.
constexpr size_t kSamples = 96;
constexpr size_t kSampleBytes = 3;
constexpr size_t kHashedLengths = 6;
// Short keys keep the index small, and a collision only adds a candidate.
constexpr uint64_t kFamilyMask = (uint64_t{1} << 47) - 1;
constexpr uint32_t kKeyMask = INT32_MAX;

uint64_t mix(uint64_t value, uint64_t seed) {
  return hash64({reinterpret_cast<const uint8_t*>(&value), sizeof value}, seed);
}

uint32_t key_from(uint64_t hash) {
  return (hash & kKeyMask) | 1;
}

// Leaves `name` empty unless it starts with a part that holds no layer number.
void drop_prefix(std::string_view& name) {
  const size_t stop = name.find_first_of(".0123456789");
  name = stop != std::string_view::npos && name[stop] == '.' ? name.substr(stop + 1) : "";
}

// Zarr calls the chunks of every array 0.0 or c/0/0, so it takes the folder to tell them apart.
std::string_view telling_name_of(std::string_view path) {
  std::string_view above = path;
  while (base_name(above).find_first_not_of("0123456789.c") == std::string_view::npos &&
         !parent_path(above).empty()) {
    above = parent_path(above);
  }
  return path.substr(above.size() - base_name(above).size());
}

void take_sample(const ByteSource& file, const formats::Region& region, size_t number,
                 uint8_t* out) {
  const size_t width = size_of(region.dtype);
  // Appending rows seldom changes this, so the samples stay where they were.
  const uint64_t elements = std::bit_floor(region.size / width);
  const uint64_t count = std::min(elements, uint64_t{1} << (2 * (number % kHashedLengths)));
  const uint64_t first = mix(number, 0) % (elements - count + 1);
  Bytes values(count * width);
  file.read(region.offset + first * width, values);
  const size_t top = is_float(region.dtype) ? width - 1 : std::min<size_t>(1, width - 1);
  out[0] = top > 0 ? values[top - 1] : 0;
  out[1] = values[top];
  out[2] = static_cast<uint8_t>(hash64(values));
}

// The larger half of the regions, in an order that does not depend on the file's.
std::vector<formats::Region> worth_sampling(const std::vector<formats::Region>& regions,
                                            const std::vector<RegionKeys>& keys) {
  std::vector<size_t> order(regions.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](size_t index) {
    return std::pair(std::bit_floor(regions[index].size), keys[index][0]);
  });
  order.resize(divide_up(order.size(), 2));
  std::vector<formats::Region> chosen;
  const size_t count = std::min(order.size(), kSamples);
  for (size_t i = 0; i < count; ++i) chosen.push_back(regions[order[i * order.size() / count]]);
  return chosen;
}

}  // namespace

std::vector<RegionKeys> keys_of(const std::vector<formats::Region>& regions) {
  std::vector<RegionKeys> keys(regions.size());
  std::unordered_map<uint32_t, uint32_t> uses;
  for (size_t i = 0; i < regions.size(); ++i) {
    const uint64_t seed = mix(regions[i].row_elements, static_cast<uint64_t>(regions[i].dtype));
    std::string_view name = regions[i].name;
    keys[i][0] = key_from(hash64(name, seed));
    // Regions of one name are told apart by their order.
    if (const uint32_t repeat = uses[keys[i][0]]++) keys[i][0] = key_from(mix(keys[i][0], repeat));
    for (uint32_t& key : std::span(keys[i]).subspan(1)) {
      drop_prefix(name);
      if (!name.empty()) key = key_from(hash64(name, seed));
    }
  }
  for (const RegionKeys& region : keys) {
    for (const uint32_t key : std::span(region).subspan(1)) ++uses[key];
  }
  for (RegionKeys& region : keys) {
    for (uint32_t& key : std::span(region).subspan(1)) key = uses[key] > 1 ? 0 : key;
  }
  return keys;
}

Signature signature_of(const ByteSource& file, const std::vector<formats::Region>& regions,
                       const std::vector<RegionKeys>& keys, std::string_view path) {
  uint64_t family = regions.empty() ? mix(std::bit_width(file.size()), 1) : 0;
  for (const RegionKeys& region : keys) family += mix(region[0], 0);
  Signature signature{.family = (family & kFamilyMask) | 1,
                      .name_key = key_from(hash64(telling_name_of(path)))};
  std::vector<formats::Region> sampled = worth_sampling(regions, keys);
  if (sampled.empty()) sampled.push_back({.size = file.size()});
  signature.sketch.resize(kSamples * kSampleBytes);
  for (size_t i = 0; i < kSamples; ++i) {
    take_sample(file, sampled[i * sampled.size() / kSamples], i,
                &signature.sketch[i * kSampleBytes]);
  }
  return signature;
}

uint64_t sketch_distance(ByteView a, ByteView b) {
  constexpr uint64_t kChangedWeight = 2;
  uint64_t distance = 0;
  for (size_t i = 0; i + kSampleBytes <= std::min(a.size(), b.size()); i += kSampleBytes) {
    const unsigned gap = std::abs(load<uint16_t>(&a[i]) - load<uint16_t>(&b[i]));
    distance += std::bit_width(gap) + (a[i + 2] != b[i + 2] ? kChangedWeight : 0);
  }
  return distance;
}

}  // namespace ckptfs

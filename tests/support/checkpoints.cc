#include "support/checkpoints.h"

#include <random>

#include "base/error.h"
#include "base/hash.h"
#include "formats/safetensors.h"

namespace ckptfs::test {
namespace {

// A sum of four uniform numbers: quick, and the same with every standard library.
float bell_shaped(std::mt19937_64& random, float deviation) {
  constexpr float kMean = 2 * 65535.0F;
  constexpr float kDeviation = 37837.0F;
  const uint64_t bits = random();
  uint32_t sum = 0;
  for (int shift = 0; shift < 64; shift += 16) sum += (bits >> shift) & 0xffff;
  return (static_cast<float>(sum) - kMean) * (deviation / kDeviation);
}

size_t weight_width(DType dtype) {
  if (dtype != DType::f32 && dtype != DType::bf16) {
    fail(EINVAL, "test weights are f32 or bf16, not {}", name_of(dtype));
  }
  return size_of(dtype);
}

float load_weight(const uint8_t* from, size_t width) {
  if (width == sizeof(float)) return load<float>(from);
  return std::bit_cast<float>(uint32_t{load<uint16_t>(from)} << 16);
}

void store_weight(uint8_t* to, size_t width, float value) {
  if (width == sizeof(float)) {
    store(to, value);
  } else {
    store<uint16_t>(to, (std::bit_cast<uint32_t>(value) + 0x8000) >> 16);
  }
}

}  // namespace

Bytes safetensors_bytes(const std::vector<NamedTensor>& tensors) {
  std::vector<formats::Tensor> table;
  table.reserve(tensors.size());
  for (const NamedTensor& tensor : tensors) {
    table.push_back({.name = tensor.name, .dtype = tensor.dtype, .shape = tensor.shape});
    if (table.back().span() != tensor.values.size()) {
      fail(EINVAL, "the values of {} do not match its shape", tensor.name);
    }
  }
  Bytes file = formats::safetensors_header(table);
  for (const NamedTensor& tensor : tensors)
    file.insert(file.end(), tensor.values.begin(), tensor.values.end());
  return file;
}

NamedTensor random_weights(std::string name, DType dtype, std::vector<uint64_t> shape,
                           uint64_t seed) {
  const size_t width = weight_width(dtype);
  Bytes values(formats::Tensor{.dtype = dtype, .shape = shape}.span());
  std::mt19937_64 random(seed);
  for (size_t at = 0; at < values.size(); at += width)
    store_weight(&values[at], width, bell_shaped(random, 0.02F));
  return {std::move(name), dtype, std::move(shape), std::move(values)};
}

void nudge(NamedTensor& tensor, double fraction, uint64_t seed) {
  const size_t width = weight_width(tensor.dtype);
  std::mt19937_64 random(hash64(tensor.name, seed));
  for (size_t at = 0; at < tensor.values.size(); at += width) {
    if (static_cast<double>(random() >> 11) * 0x1p-53 >= fraction) continue;
    uint8_t* value = &tensor.values[at];
    const float before = load_weight(value, width);
    store_weight(value, width, before + bell_shaped(random, 1e-5F));
    if (load_weight(value, width) == before) value[0] ^= 1;
  }
}

void nudge(std::vector<NamedTensor>& tensors, double fraction, uint64_t seed) {
  for (NamedTensor& tensor : tensors) nudge(tensor, fraction, seed);
}

}  // namespace ckptfs::test

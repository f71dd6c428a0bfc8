#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace ckptfs::trainer {

// Which coordinates a step applies.
enum class Method { dense, top_k, random_k, random_block };
inline constexpr std::array<std::string_view, 4> kMethodNames{"dense", "top-k", "random-k",
                                                              "random-block"};

// All that decides the course of a run.
struct Settings {
  uint32_t features = 1 << 20;
  uint32_t examples = 50'000;
  uint32_t batch = 256;
  Method method = Method::top_k;
  uint32_t k = 512;
  bool memory = true;  // whether what a step leaves out is carried to the next
  uint32_t seed = 1;
};

}  // namespace ckptfs::trainer

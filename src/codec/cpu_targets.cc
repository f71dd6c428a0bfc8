// The two functions that Highway's dispatch takes from libhwy, for the wheel. conda-forge's libhwy
// asks for symbols of GCC 12, which manylinux_2_28 does not allow.

#if CKPTFS_BUNDLED

#include <hwy/targets.h>

namespace hwy {

int64_t SupportedTargets() {
  const bool has_sse4 = __builtin_cpu_supports("x86-64-v2") && __builtin_cpu_supports("aes") &&
                        __builtin_cpu_supports("pclmul");
  const bool has_avx2 = has_sse4 && __builtin_cpu_supports("x86-64-v3");
  return HWY_STATIC_TARGET | (has_sse4 ? HWY_SSE4 : 0) | (has_avx2 ? HWY_AVX2 : 0);
}

ChosenTarget& GetChosenTarget() {
  static ChosenTarget chosen;
  return chosen;
}

}  // namespace hwy

#endif

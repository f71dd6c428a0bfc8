# SSE4, AVX2 and NEON are enough: the loops work on 128 or 256 bits at a time. The bits below
# HWY_AVX2 stand for the wider targets, of which each release of Highway has more.
highway_targets = '-DHWY_DISABLED_TARGETS=(HWY_SSSE3|(HWY_AVX2-1)|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)'

# Highway includes a file again for each target, which a unity build cannot take. Eigen is slow to
# compile, so its one file stays apart too. UBSan would triple the time for these libraries' code.
codec_kernels_lib = static_library('codec_kernels', 'cpu_targets.cc', 'kernels.cc', 'matrix.cc',
  'row_sums.cc', 'subspace.cc',
  cpp_args: [highway_targets, '-fno-sanitize=undefined', '-fopenmp-simd', '-fno-trapping-math'],
  override_options: ['unity=off'] + hot_loops,
  dependencies: [base, eigen, highway])

codec_lib = static_library('codec',
  'ans.cc', 'binades.cc', 'cast.cc', 'codec.cc', 'delta.cc', 'dense.cc', 'proposal.cc', 'element.cc',
  'factored.cc', 'histogram.cc', 'huffman.cc', 'low_rank.cc', 'low_rank_fit.cc', 'lz.cc', 'nudges.cc',
  'plain_kernels.cc', 'positions.cc', 'prediction.cc', 'residual_plan.cc', 'residuals.cc',
  'scaled.cc', 'sparse.cc', 'stream.cc', 'untyped.cc',
  override_options: hot_loops,
  link_whole: codec_kernels_lib,
  dependencies: [base, highway, lz4, zstd])
codec = declare_dependency(link_with: codec_lib, dependencies: [base])

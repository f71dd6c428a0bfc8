base_deps = [fmt, threads]
base_lib = static_library('base',
  'background.cc', 'bytes.cc', 'dtype.cc', 'error.cc', 'hash.cc', 'log.cc', 'os.cc',
  'parity.cc', 'range_set.cc', 'text.cc', 'thread_pool.cc', 'wire.cc',
  include_directories: src_include,
  override_options: hot_loops,
  dependencies: base_deps + [isal, spdlog, xxhash, zstd])
base = declare_dependency(
  link_with: base_lib, include_directories: src_include, dependencies: base_deps)

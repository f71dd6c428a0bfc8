support_lib = static_library('support',
  'checkpoints.cc',
  'files.cc',
  cpp_args: '-DCKPTFS_FIXTURES="@0@"'.format(meson.project_source_root() / 'tests/fixtures'),
  override_options: hot_loops,
  include_directories: tests_include, dependencies: [base, formats])
support = declare_dependency(
  link_with: support_lib, include_directories: tests_include, dependencies: [base, formats, gtest])

store_support_lib = static_library('store_support',
  'simulated_os.cc', 'test_store.cc',
  dependencies: [support, views])
store_support = declare_dependency(link_with: store_support_lib, dependencies: [support, views])

# For tests that run the real program. List `ckptfs` in the test's `depends`.
mount_support_lib = static_library('mount_support', 'mount.cc',
  cpp_args: '-DCKPTFS_PROGRAM="@0@"'.format(ckptfs.full_path()), dependencies: [support])
mount_support = declare_dependency(link_with: mount_support_lib, dependencies: [support])

adapter_support = declare_dependency(
  link_with: static_library('adapter_support', 'adapters.cc', override_options: hot_loops,
    dependencies: [support, codec]),
  dependencies: [support, codec])

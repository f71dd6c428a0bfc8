test('formats', executable('formats_test',
  'elements_test.cc',
  'findings_test.cc',
  'flax_gguf_test.cc',
  'npy_header_test.cc',
  'safetensors_test.cc',
  'widen_test.cc',
  cpp_args: '-DCKPTFS_FIXTURES="@0@"'.format(meson.project_source_root() / 'tests/fixtures'),
  dependencies: [support]))

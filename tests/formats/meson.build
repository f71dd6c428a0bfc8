test('formats', executable('formats_test',
  'elements_test.cc',
  'findings_test.cc',
  'npy_header_test.cc',
  'safetensors_test.cc',
  'widen_test.cc',
  dependencies: [support]))

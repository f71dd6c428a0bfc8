base_test = executable('base_test',
  'bytes_test.cc', 'dtype_test.cc', 'hash_test.cc', 'os_test.cc', 'parity_test.cc',
  'range_set_test.cc', 'text_test.cc', 'thread_pool_test.cc', 'wire_test.cc',
  dependencies: [support, xxhash])
test('base', base_test, suite: 'concurrent')

test('store', executable('store_test',
  'base_choice_test.cc',
  'cast_test.cc',
  'collection_test.cc',
  'crash_test.cc',
  'damage_test.cc',
  'packing_test.cc',
  'retention_test.cc',
  dependencies: [store_support]), timeout: 300)

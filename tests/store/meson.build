test('store', executable('store_test',
  'base_choice_test.cc',
  'packing_test.cc',
  dependencies: [store_support]), timeout: 300)

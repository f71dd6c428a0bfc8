test('ops', executable('ops_test', 'copy_test.cc', dependencies: [ops, support]), timeout: 120)

test('params', executable('params_test', 'params_test.cc', dependencies: [store_support]))

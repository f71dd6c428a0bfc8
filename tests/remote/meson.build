test('remote', executable('remote_test',
  'many_nodes_test.cc',
  'node.cc',
  'records_test.cc',
  'transfer_test.cc',
  dependencies: [remote, store_support]), suite: 'concurrent', timeout: 120)

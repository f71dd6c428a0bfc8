test('remote', executable('remote_test',
  'many_nodes_test.cc',
  'node.cc',
  'records_test.cc',
  's3_objects_test.cc',
  's3_settings_test.cc',
  'scripted_server.cc',
  'transfer_test.cc',
  dependencies: [remote, store_support]), suite: 'concurrent', timeout: 120)

mount_test = executable('mount_test',
  'commands_test.cc',
  'files_test.cc',
  'full_disk_test.cc',
  'lifecycle_test.cc',
  'load_test.cc',
  'model_test.cc',
  'recovery_commands_test.cc',
  'snapshot_test.cc',
  'typed_text_test.cc',
  'users_test.cc',
  'workload.cc',
  dependencies: [cli, mount_support])
test('mount', mount_test, depends: ckptfs, suite: 'concurrent', timeout: 300)

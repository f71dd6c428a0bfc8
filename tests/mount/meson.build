mount_test = executable('mount_test',
  'commands_test.cc',
  'files_test.cc',
  'filling_test.cc',
  'full_disk_test.cc',
  'history_folder_test.cc',
  'latest_test.cc',
  'lifecycle_test.cc',
  'library_test.cc',
  'load_test.cc',
  'model_test.cc',
  'passthrough_test.cc',
  'recovery_commands_test.cc',
  'resume_test.cc',
  'run_test.cc',
  'snapshot_test.cc',
  'stopped_process_test.cc',
  'trouble_test.cc',
  'typed_text_test.cc',
  'users_test.cc',
  'workload.cc',
  dependencies: [cli, library, mount_support])
test('mount', mount_test, depends: ckptfs, suite: 'concurrent', timeout: 300, priority: 1)
# The suite above reaches the same code, so sanitizers would find nothing new here.
if get_option('b_sanitize') == 'none'
  test('mount-without-passthrough', mount_test, depends: ckptfs, timeout: 300,
    args: '--gtest_filter=*AgainstAPlainFolder*:FilesTest.*:FullDiskTest.*:LoadTest.*',
    env: {'CKPTFS_TEST_MOUNT_FLAG': '--no-passthrough'}, priority: 1)
endif

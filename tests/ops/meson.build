test('ops', executable('ops_test', 'copy_test.cc', dependencies: [ops, support]), timeout: 120)
test('recovery', executable('recovery_test', 'checkpoints_test.cc', 'salvage_test.cc',
  'tag_editor_test.cc',
  'updates_test.cc',
  'zch_placement_test.cc',
  'snapshot_test.cc',
  cpp_args: '-DCKPTFS_FIXTURES="@0@"'.format(meson.project_source_root() / 'tests/fixtures'),
  dependencies: [ops, store_support]), timeout: 120)

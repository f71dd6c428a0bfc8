ops_sources += files(
  'adapter.cc',
  'adapter_config.cc',
  'adapter_merge.cc',
  'apply.cc',
  'patch.cc',
  'patch_record.cc',
  'sparse_edit.cc',
  'sparse_files.cc',
  'targets.cc',
  'untie.cc',
  'update_files.cc',
)

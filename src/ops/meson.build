ops_sources = files(
  'checkpoint_names.cc',
  'checkpoints.cc',
  'completeness.cc',
  'consolidate.cc',
  'consolidate_output.cc',
  'draft.cc',
  'export.cc',
  'folder_listing.cc',
  'framework_rules.cc',
  'import.cc',
  'new_file.cc',
  'provenance.cc',
  'restore.cc',
  'salvage.cc',
  'snapshot.cc',
  'tree_paths.cc',
)
subdir('reports')
subdir('derive')
subdir('tensors')
subdir('transfer')
subdir('updates')
ops_lib = static_library('ops', ops_sources, dependencies: [vfs, zlib, json])
ops = declare_dependency(link_with: ops_lib, dependencies: [vfs])

ops_lib = static_library('ops',
  'draft.cc', 'export.cc', 'import.cc', 'restore.cc', 'tree_paths.cc',
  'checkpoint_names.cc', 'checkpoints.cc', 'completeness.cc', 'folder_listing.cc',
  'framework_rules.cc', 'salvage.cc',
  dependencies: [vfs, json])
ops = declare_dependency(link_with: ops_lib, dependencies: [vfs])

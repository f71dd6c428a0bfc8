ops_lib = static_library('ops',
  'draft.cc', 'export.cc', 'import.cc', 'restore.cc', 'tree_paths.cc',
  dependencies: [vfs])
ops = declare_dependency(link_with: ops_lib, dependencies: [vfs])

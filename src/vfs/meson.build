subdir('joined')
subdir('virtual')
vfs_lib = static_library('vfs',
  'handles.cc', 'name_changes.cc', 'open_file.cc', 'tree.cc', 'virtual_inodes.cc', virtual_sources,
  joined_sources,
  dependencies: [store, json])
vfs = declare_dependency(link_with: vfs_lib, dependencies: [store])

vfs_lib = static_library('vfs',
  'handles.cc', 'paths.cc', 'trash.cc', 'tree.cc', 'tree_edit.cc', 'unlisted.cc', 'virtual_inodes.cc',
  dependencies: [store])
vfs = declare_dependency(link_with: vfs_lib, dependencies: [store])

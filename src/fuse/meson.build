fuse_adapter_lib = static_library('fuse_adapter',
  'notifier.cc', 'file_requests.cc', 'handshake.cc', 'mount_table.cc', 'name_requests.cc', 'kernel_files.cc',
  'passthrough.cc', 'request.cc', 'session.cc', 'unmount.cc', 'xattr_requests.cc',
  'cache_filler.cc', 'copy_requests.cc',
  dependencies: [vfs, fuse])
fuse_adapter = declare_dependency(link_with: fuse_adapter_lib, dependencies: [vfs])

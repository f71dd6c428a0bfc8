daemon_lib = static_library('daemon',
  'background.cc', 'channel.cc', 'client.cc', 'owner.cc', 'probe.cc', 'server.cc',
  dependencies: [fuse_adapter, remote])
daemon = declare_dependency(link_with: daemon_lib, dependencies: [fuse_adapter, remote])

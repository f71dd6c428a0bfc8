# Each name has a file commands/NAME.cc that defines NAME_command(). --help keeps this order.
commands = [
  'mount',
  'unmount',
  'run',
  'sync',
  'status',
  'import',
  'export',
  'latest',
  'log',
  'show',
  'diff',
  'snapshot',
  'history',
  'restore',
  'merge',
  'apply',
  'sparsify',
  'consolidate',
  'check',
  'transfer',
  'push',
  'pull',
  'verify',
  'gc',
]

cli_sources = [
  'arguments.cc', 'channel.cc', 'client.cc', 'command.cc', 'command_line.cc', 'console.cc',
  'daemon.cc', 'guests.cc', 'job.cc', 'json.cc', 'locate.cc', 'mount_helper.cc', 'mounting.cc',
  'owner.cc', 'quantities.cc', 'remote_options.cc', 'warm_start.cc',
  'reports/copy_report.cc', 'reports/diff_report.cc', 'reports/lineage_graph.cc',
  'reports/log_page.cc', 'reports/log_text.cc', 'reports/report_text.cc',
]
command_list = ''
foreach name : commands
  cli_sources += 'commands' / name + '.cc'
  command_list += ' X(@0@)'.format(name)
endforeach
configure_file(output: 'command_list.h', configuration: {'CKPTFS_COMMANDS(X)': command_list})

cli_lib = static_library('cli', cli_sources,
  dependencies: [fuse_adapter, remote, json, dependency('CLI11', include_type: 'system')])
cli = declare_dependency(link_with: cli_lib, dependencies: [fuse_adapter, remote])

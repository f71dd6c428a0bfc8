# Each name has a file commands/NAME.cc that defines NAME_command().
# --help keeps these groups and this order.
command_groups = [
  ['Everyday use', ['mount', 'unmount', 'run', 'watch', 'status', 'latest', 'sync', 'help']],
  ['Look at checkpoints', ['log', 'show', 'diff']],
  ['Keep and bring back', ['snapshot', 'history', 'restore', 'thin']],
  ['Copy in and out', ['import', 'export', 'consolidate', 'push', 'pull', 'evict']],
  ['Make new checkpoints from others', ['merge', 'apply', 'sparsify', 'check', 'transfer']],
  ['Maintain a store', ['verify', 'gc']],
]

cli_sources = [
  'arguments.cc', 'command.cc', 'command_line.cc', 'console.cc', 'dispatch.cc', 'help_text.cc',
  'locate.cc', 'mount_helper.cc', 'mounting.cc', 'quantities.cc', 'remote_options.cc',
  'remote_store.cc', 'store_owning.cc', 'warm_start.cc', 'watchdog.cc',
  'reports/copy_report.cc', 'reports/json.cc', 'reports/lineage_graph.cc',
  'reports/log_page.cc', 'reports/log_text.cc', 'reports/report_text.cc',
]
command_list = ''
foreach group : command_groups
  foreach name : group[1]
    cli_sources += 'commands' / name + '.cc'
    command_list += ' X(@0@, "@1@")'.format(name, group[0])
  endforeach
endforeach
configure_file(output: 'command_list.h', configuration: {'CKPTFS_COMMANDS(X)': command_list})

cli_lib = static_library('cli', cli_sources,
  dependencies: [daemon, json, cli11])
cli = declare_dependency(link_with: cli_lib, dependencies: [daemon, json])

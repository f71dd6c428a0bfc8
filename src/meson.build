src_include = include_directories('.')

# Each layer may include only those listed before it.
subdir('base')
subdir('codec')
subdir('formats')
subdir('store')
subdir('vfs')
subdir('fuse')
subdir('ops')
subdir('remote')
subdir('library')
subdir('cli')

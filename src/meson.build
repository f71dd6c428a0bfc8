src_include = include_directories('.')

# Sanitized builds are quickest to compile unoptimized, but loops over every value must stay usable.
hot_loops = get_option('optimization') == '0' and get_option('b_sanitize') != 'none' ? ['optimization=1'] : []

# Lowest layer first. `tools/lint layers` checks which may include which.
subdir('base')
subdir('codec')
subdir('formats')
subdir('store')
subdir('vfs')
subdir('fuse')
subdir('checkpoint')
subdir('views')
subdir('ops')
subdir('remote')
subdir('daemon')
subdir('library')
subdir('cli')

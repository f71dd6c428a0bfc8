subdir('trainer')
if get_option('benchmarks')
  subdir('bench')
endif

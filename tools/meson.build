subdir('trainer')
if is_installable
  executable('library-example', 'example/example.cc', include_directories: public_include,
    link_with: libckptfs, build_by_default: false)
endif
if get_option('benchmarks')
  subdir('bench')
endif

views_lib = static_library('views',
  'deletion.cc',
  'hidden_directories.cc',
  'history_directory.cc',
  'parameter_file.cc',
  'parameter_names.cc',
  'params_directory.cc',
  'views_directory.cc',
  dependencies: [checkpoint, json])
views = declare_dependency(link_with: views_lib, dependencies: [checkpoint])

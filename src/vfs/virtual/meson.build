virtual_sources = files(
  'dcp_names.cc',
  'hidden_directories.cc',
  'parameter_file.cc',
  'parameter_names.cc',
  'params_directory.cc',
  'views_directory.cc')

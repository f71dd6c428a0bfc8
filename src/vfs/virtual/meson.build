virtual_sources = files(
  'hidden_directories.cc',
  'parameter_file.cc',
  'parameter_names.cc',
  'params_directory.cc')

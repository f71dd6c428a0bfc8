support_lib = static_library('support',
  'checkpoints.cc',
  'files.cc',
  include_directories: tests_include, dependencies: [base, formats])
support = declare_dependency(
  link_with: support_lib, include_directories: tests_include, dependencies: [base, formats, gtest])

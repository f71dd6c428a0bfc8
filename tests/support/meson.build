support_lib = static_library('support',
  'files.cc',
  include_directories: tests_include, dependencies: [base])
support = declare_dependency(
  link_with: support_lib, include_directories: tests_include, dependencies: [base, gtest])

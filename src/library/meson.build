public_include = include_directories('../../include')
library_lib = static_library('library', 'boundary.cc', 'file.cc', 'store.cc', 'tag_writer.cc',
  cpp_args: '-fvisibility-inlines-hidden',
  include_directories: public_include,
  dependencies: [remote])
library = declare_dependency(
  link_with: library_lib, include_directories: public_include, dependencies: [remote])
library_exports = meson.current_source_dir() / 'exports.map'

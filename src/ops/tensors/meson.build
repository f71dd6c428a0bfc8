ops_sources += files(
  'chunk_runner.cc',
  'edited_file.cc',
  'name_filter.cc',
  'storage.cc',
  'tag_editor.cc',
)

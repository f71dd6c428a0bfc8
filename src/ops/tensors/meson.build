ops_sources += files(
  'chunk_runner.cc',
  'edited_file.cc',
  'joined_choice.cc',
  'joined_tag.cc',
  'name_filter.cc',
  'storage.cc',
  'tag.cc',
  'tag_editor.cc',
  'zip_checksums.cc',
)

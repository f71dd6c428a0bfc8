ops_sources += files('name_filter.cc', 'tag.cc')
ops_sources += files('edited_file.cc', 'storage.cc', 'tag_editor.cc', 'zip_checksums.cc')

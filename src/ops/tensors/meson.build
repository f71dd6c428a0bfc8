ops_sources += files('joined_choice.cc', 'joined_tag.cc', 'name_filter.cc', 'tag.cc')
ops_sources += files('edited_file.cc', 'storage.cc', 'tag_editor.cc', 'zip_checksums.cc')

ops_sources += files('name_filter.cc', 'tag.cc')

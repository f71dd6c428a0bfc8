ops_sources += files('diff.cc', 'roles.cc', 'tag_summary.cc', 'value_change.cc')

ops_sources += files('keeper.cc', 'retired.cc', 'thin.cc', 'thinned_files.cc', 'undo.cc')

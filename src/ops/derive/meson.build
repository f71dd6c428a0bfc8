ops_sources += files('chunk_runner.cc', 'lineup.cc', 'merge.cc', 'merge_plan.cc')
ops_sources += files('sparsify.cc', 'sparsify_cutoff.cc')

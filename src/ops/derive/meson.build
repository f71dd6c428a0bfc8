ops_sources += files(
  'lineup.cc',
  'merge.cc',
  'merge_plan.cc',
  'sparsify.cc',
  'sparsify_cutoff.cc',
)

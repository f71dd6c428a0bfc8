ops_sources += files(
  'lineup.cc',
  'merge.cc',
  'sparsify.cc',
)

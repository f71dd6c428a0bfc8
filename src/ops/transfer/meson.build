ops_sources += files(
  'comparison.cc',
  'indexed_tag.cc',
  'transfer.cc',
  'zch_placement.cc',
  'zch_tables.cc',
  'zch_verdict.cc',
)

ops_sources += files(
  'comparison.cc',
  'row_mover.cc',
  'side.cc',
  'transfer.cc',
  'zch_placement.cc',
  'zch_tables.cc',
  'zch_verdict.cc',
)

ops_sources += files(
  'change_estimate.cc',
  'diff.cc',
  'lineage.cc',
  'run_log.cc',
  'tag_summary.cc',
  'value_change.cc',
)

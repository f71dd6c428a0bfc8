ops_sources += files(
  'change_estimate.cc',
  'diff.cc',
  'lineage.cc',
  'non_finite.cc',
  'roles.cc',
  'run_log.cc',
  'tag_summary.cc',
  'value_change.cc',
)

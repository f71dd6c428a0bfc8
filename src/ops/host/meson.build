ops_sources += files(
  'adopt.cc',
  'export.cc',
  'host_draft.cc',
  'import.cc',
  'name_notices.cc',
  'plain_folder.cc',
  'resume_choice.cc',
  'salvage.cc',
  'watch.cc',
  'writers.cc',
)

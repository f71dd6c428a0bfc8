ops_sources += files(
  'adopt.cc',
  'export.cc',
  'host_draft.cc',
  'import.cc',
  'name_notices.cc',
  'plain_folder.cc',
  'resume_choice.cc',
  'salvage.cc',
  'stamps.cc',
  'watch.cc',
  'watched_copy.cc',
  'writers.cc',
)

ops_sources = files(
  'consolidate.cc',
  'draft.cc',
  'export.cc',
  'host_draft.cc',
  'import.cc',
  'output.cc',
  'plain_folder.cc',
  'restore.cc',
  'salvage.cc',
  'snapshot.cc',
)
subdir('reports')
subdir('derive')
subdir('tensors')
subdir('thinning')
subdir('transfer')
subdir('updates')
ops_lib = static_library('ops', ops_sources, dependencies: [views, zlib, json])
ops = declare_dependency(link_with: ops_lib, dependencies: [views])

ops_sources = files(
  'consolidate.cc',
  'draft.cc',
  'output.cc',
  'restore.cc',
  'snapshot.cc',
)
subdir('reports')
subdir('derive')
subdir('host')
subdir('tensors')
subdir('thinning')
subdir('transfer')
subdir('updates')
ops_lib = static_library('ops', ops_sources, dependencies: [views, zlib, json])
ops = declare_dependency(link_with: ops_lib, dependencies: [views])

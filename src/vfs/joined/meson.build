joined_sources = files(
  'checkpoint.cc',
  'coverage.cc',
  'distributed.cc',
  'elements.cc',
  'file_tensors.cc',
  'folder.cc',
  'safetensors_view.cc',
  'shard_assembly.cc',
  'sorting.cc',
  'sources.cc',
  'whole_files.cc')

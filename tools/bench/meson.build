executable('codec_bench', 'codec_bench.cc', '../../tests/codec/synthetic.cc',
  include_directories: include_directories('../../tests'),
  dependencies: [codec, zstd])
executable('many_tags', 'many_tags.cc', dependencies: [vfs])

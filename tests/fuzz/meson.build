fuzz_sources = files(
  'codec_targets.cc', 'entry.cc', 'format_targets.cc', 'record_targets.cc', 'target.cc',
  'update_targets.cc', '../codec/synthetic.cc')
fuzz_args = [
  '-DCKPTFS_FIXTURES="@0@"'.format(meson.project_source_root() / 'tests/fixtures'),
  '-DCKPTFS_FINDINGS="@0@"'.format(meson.current_source_dir() / 'findings')]

if get_option('fuzzer')
  # Only the part of the store that the harnesses reach, which halves the build.
  records_lib = static_library('records',
    '../../src/store/blocks/block.cc',
    '../../src/store/blocks/pack.cc',
    '../../src/store/contents/block_map.cc',
    '../../src/store/contents/manifest.cc',
    '../../src/store/contents/overlay.cc',
    '../../src/store/folder.cc',
    '../../src/store/index/db.cc',
    '../../src/store/index/sqlite_vfs.cc',
    dependencies: [base, sqlite])
  # The harnesses' own branches would only distract the search.
  executable('fuzzer', fuzz_sources, '../support/files.cc',
    cpp_args: fuzz_args + ['-fno-sanitize=fuzzer-no-link'],
    include_directories: tests_include,
    link_args: '-fsanitize=fuzzer',
    link_with: records_lib,
    dependencies: [codec, formats])
else
  test('fuzz', executable('fuzz_test', fuzz_sources, 'replay_test.cc',
    cpp_args: fuzz_args, dependencies: [support, store]))
endif

fuzz_sources = files(
  'codec_targets.cc', 'entry.cc', 'format_targets.cc', 'record_targets.cc', 'remote_targets.cc',
  'target.cc', 'update_targets.cc', '../codec/synthetic.cc')
fuzz_args = [
  '-DCKPTFS_FIXTURES="@0@"'.format(meson.project_source_root() / 'tests/fixtures'),
  '-DCKPTFS_FINDINGS="@0@"'.format(meson.current_source_dir() / 'findings')]

if get_option('fuzzer')
  # The harnesses' own branches would only distract the search.
  executable('fuzzer', fuzz_sources, '../support/files.cc',
    cpp_args: fuzz_args + ['-fno-sanitize=fuzzer-no-link'],
    include_directories: tests_include,
    link_args: '-fsanitize=fuzzer',
    dependencies: [remote])
else
  test('fuzz', executable('fuzz_test', fuzz_sources, 'replay_test.cc',
    cpp_args: fuzz_args, dependencies: [support, remote]))
endif

project('ckptfs', 'cpp',
  version: '1.0.0',
  meson_version: '>=0.61',
  default_options: ['cpp_std=c++20', 'warning_level=2', 'optimization=2', 'debug=false'])

add_project_arguments(
  '-D_FILE_OFFSET_BITS=64',
  '-DCKPTFS_VERSION="@0@"'.format(meson.project_version()),
  # Stored predictions must come out the same on every CPU, so a*b+c is never fused.
  '-ffp-contract=off',
  '-Wshadow',
  '-Wno-missing-field-initializers',
  language: 'cpp')

# Only Clang can check the lock annotations of src/base/mutex.h. CI's sanitizer builds use it.
if meson.get_compiler('cpp').get_id() == 'clang'
  add_project_arguments('-Wthread-safety', '-Werror=thread-safety', language: 'cpp')
endif

if get_option('fuzzer')
  add_project_arguments('-fsanitize=fuzzer-no-link', language: 'cpp')
endif

threads = dependency('threads')
fmt = dependency('fmt')
spdlog = dependency('spdlog')
xxhash = dependency('libxxhash')
lz4 = dependency('liblz4')
zstd = dependency('libzstd')
zlib = dependency('zlib')
isal = dependency('libisal')
highway = dependency('libhwy')
sqlite = dependency('sqlite3')
fuse = dependency('fuse3')
json = dependency('nlohmann_json')
crypto = dependency('libcrypto')
pugixml = dependency('pugixml')
# libcurl.so.4 is loaded on first use, which keeps other commands quick to start.
curl_headers = dependency('libcurl', version: '>=7.66').partial_dependency(compile_args: true)
dl = meson.get_compiler('cpp').find_library('dl', required: false)
eigen = dependency('eigen3', include_type: 'system')

subdir('src')
ckptfs = executable('ckptfs', 'src/cli/main.cc', dependencies: cli, install: true)
# An instrumented build is only for tests, and cannot link a shared library.
is_installable = get_option('b_sanitize') == 'none' and not get_option('fuzzer')
if is_installable
  subdir('src/install')
endif
subdir('tools')
if get_option('tests')
  subdir('tests')
endif

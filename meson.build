project('ckptfs', 'cpp',
  version: '1.0.0',
  meson_version: '>=0.61',
  default_options: ['cpp_std=c++20', 'warning_level=2', 'optimization=2', 'debug=false',
    'b_ndebug=true'])

add_project_arguments(
  '-D_FILE_OFFSET_BITS=64',
  '-DCKPTFS_BUNDLED=@0@'.format(get_option('bundled')),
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

cxx = meson.get_compiler('cpp')
least_compiler = {'gcc': '>=12', 'clang': '>=14'}.get(cxx.get_id(), '>=0')
if not cxx.version().version_compare(least_compiler)
  error('ckptfs needs @0@ @1@, and this is @2@'.format(cxx.get_id(), least_compiler, cxx.version()))
endif

# The least versions are those of Debian 12, the oldest that are tested.
threads = dependency('threads')
fmt = dependency('fmt', version: '>=9.1')
spdlog = dependency('spdlog', version: '>=1.10')
xxhash = dependency('libxxhash', version: '>=0.8.1')
lz4 = dependency('liblz4', version: '>=1.9.4')
zstd = dependency('libzstd', version: '>=1.5.4')
zlib = dependency('zlib', version: '>=1.2.13')
isal = dependency('libisal', version: '>=2.30')
highway = dependency('libhwy', version: '>=1.0.3')
sqlite = dependency('sqlite3', version: '>=3.40')
fuse = dependency('fuse3', version: '>=3.14')
json = dependency('nlohmann_json', version: '>=3.11')
crypto = dependency('libcrypto', version: '>=3.0')
pugixml = dependency('pugixml', version: '>=1.13')
cli11 = dependency('CLI11', version: '>=2.1', include_type: 'system')
eigen = dependency('eigen3', version: '>=3.4', include_type: 'system')
if get_option('bundled')
  # conda-forge's libspdlog needs a newer libstdc++ than manylinux allows, so its headers do the work.
  spdlog = declare_dependency(compile_args: '-DSPDLOG_FMT_EXTERNAL', dependencies: [fmt, threads])
endif
# libcurl.so.4 is loaded on first use, which keeps other commands quick to start.
curl_headers = dependency('libcurl', version: '>=7.66').partial_dependency(compile_args: true)
dl = cxx.find_library('dl', required: false)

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

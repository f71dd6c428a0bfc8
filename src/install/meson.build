# What is installed beside the program. The target `installable` builds all of it.
bindir = get_option('prefix') / get_option('bindir')
datadir = get_option('datadir')

# The number in the soname changes only with the namespace ckptfs::v1.
libckptfs = shared_library('libckptfs',
  name_prefix: '',  # `meson compile ckptfs` must name one target
  link_whole: library_lib,
  dependencies: [remote],
  link_args: '-Wl,--version-script=' + library_exports,
  link_depends: library_exports,
  version: meson.project_version(),
  soversion: '1',
  install: true)
install_subdir('../../include/ckptfs', install_dir: get_option('includedir'))
import('pkgconfig').generate(
  name: 'ckptfs',
  description: 'Read and write a ckptfs store of ML checkpoints',
  libraries: ['-L${libdir}', '-lckptfs'])

describe = executable('describe-commands', 'completion.cc', 'describe.cc', 'man_page.cc',
  dependencies: [cli])
installable = [ckptfs, libckptfs]
foreach form, place : {
  'man': ['ckptfs.1', get_option('mandir') / 'man1'],
  'bash': ['ckptfs.bash', datadir / 'bash-completion/completions'],
  'zsh': ['_ckptfs', datadir / 'zsh/site-functions'],
  'fish': ['ckptfs.fish', datadir / 'fish/vendor_completions.d'],
}
  installable += custom_target(form,
    command: [describe, form], capture: true, output: place[0], install: true, install_dir: place[1])
endforeach
alias_target('installable', installable)

# The program acts as mount(8)'s helper under this name.
side_by_side = get_option('bindir') == 'bin' and get_option('sbindir') == 'sbin'
install_symlink('mount.ckptfs',
  pointing_to: (side_by_side ? '../bin' : bindir) / 'ckptfs', install_dir: get_option('sbindir'))

configure_file(input: 'ckptfs@.service.in', output: 'ckptfs@.service',
  configuration: {'bindir': bindir}, install_dir: 'lib/systemd/user')

install_data('../../README.md', install_dir: datadir / 'doc/ckptfs')
install_subdir('../../docs', install_dir: datadir / 'doc/ckptfs')
install_data('../../tools/example/example.cc', install_dir: datadir / 'doc/ckptfs')

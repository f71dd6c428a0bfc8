# shellcheck shell=bash
# What the scripts in tools/ and .ci/ share. Sourcing it moves to the top of the checkout.

script=$(realpath "$0")
cd "$(dirname "${BASH_SOURCE[0]}")/../.." || exit

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

die() {
  say "$@"
  exit 1
}

have() { command -v "$1" >/dev/null; }

# Prints the comment at the top of the running script, which is its help.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$script"; }

wrong_usage() {
  say "$@"
  usage >&2
  exit 2
}

find_conda() { type -P micromamba || type -P mamba || type -P conda; }

is_debian() { have dpkg-query && have apt-get; }

# Installs those of the named Debian packages that are missing, and fails if it cannot.
install_packages() {
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f='<${db:Status-Status}>' "$package" 2>/dev/null) == *'<installed>'* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    as_root=(sudo)
    # Where conda can stand in, no one is asked for a password that they may not have.
    if ! have sudo || { find_conda >/dev/null && ! sudo -n true 2>/dev/null; }; then
      say "only root can install these: apt-get install ${missing[*]}"
      return 1
    fi
  fi
  say "installing missing packages${as_root[*]:+ with sudo}: ${missing[*]}"
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  # One broken third-party source fails the update, yet the install may still work.
  "${apt[@]}" update >&2 || say "could not refresh every package list; trying the install anyway"
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2
}

# Other systems name their packages differently, so there it only lists them.
need_packages() {
  if is_debian; then
    install_packages "$@" || die "packages are missing"
  else
    say "this is not Debian or Ubuntu; if a step fails, install the equivalents of: $*"
  fi
}

build_packages=(g++ meson ninja-build pkg-config fuse3 libfuse3-dev libsqlite3-dev libeigen3-dev
  liblz4-dev libzstd-dev libxxhash-dev libhwy-dev libfmt-dev libspdlog-dev libcli11-dev
  nlohmann-json3-dev libgtest-dev libgmock-dev zlib1g-dev libcurl4-openssl-dev libssl-dev
  libpugixml-dev libisal-dev ca-certificates)

need_build_packages() { need_packages "${build_packages[@]}" "$@"; }

# Makes this shell build with the compiler and libraries of tools/support/toolchain.txt.
use_toolchain() {
  toolchain=$(tools/support/from-conda tools/support/toolchain.txt) || exit
  export PATH=$toolchain/bin:$PATH CXX=$toolchain/bin/x86_64-conda-linux-gnu-g++
  export AR=$toolchain/bin/x86_64-conda-linux-gnu-ar PKG_CONFIG=$toolchain/bin/pkg-config
  export PKG_CONFIG_LIBDIR=$toolchain/lib/pkgconfig:$toolchain/share/pkgconfig
  export CPPFLAGS="-isystem '$toolchain/include'"
  # Unlike a RUNPATH, an RPATH comes before the LD_LIBRARY_PATH that a cluster sets.
  export LDFLAGS="-L'$toolchain/lib' -Wl,--disable-new-dtags -Wl,-rpath,'$toolchain/lib'"
  unset CXXFLAGS PKG_CONFIG_PATH
}

# try_to_configure FOLDER [MESON_OPTION...]: sets up a unity build, or prints why it cannot. A
# folder that is set up already keeps its options.
try_to_configure() {
  local folder=$1 output
  shift
  [[ -f $folder/build.ninja ]] && return
  have meson || { echo "meson is missing" && return 1; }
  say "configuring $folder"
  output=$(meson setup "$folder" -Dunity=on -Dunity_size=24 "$@" 2>&1) && return
  rm -rf "$folder/meson-private"
  grep -m1 -A3 ERROR <<<"$output" || echo "$output"
  return 1
}

configure() {
  local problem
  problem=$(try_to_configure "$@") || die "$problem"
}

# Sets up build/ with the system's packages, or else with the toolchain, and makes this shell use
# the same from then on.
configure_build() {
  local problem
  if [[ ! -f build/uses-toolchain && ${CKPTFS_TOOLCHAIN:-} != conda ]]; then
    if is_debian; then install_packages "${build_packages[@]}" || true; fi
    problem=$(try_to_configure build) && return
    say "the system's packages cannot build ckptfs, so conda-forge's will: ${problem%%$'\n'*}"
  fi
  [[ -f build/uses-toolchain || ! -f build/build.ninja ]] ||
    die "build/ is set up with the system's packages; remove it first"
  use_toolchain
  configure build
  touch build/uses-toolchain
}

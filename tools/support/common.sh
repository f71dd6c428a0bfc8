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

# Installs those of the named Debian packages that are missing. Other systems name their packages
# differently, so there it only lists them and leaves it to the build to say what is absent.
need_packages() {
  if ! have dpkg-query || ! have apt-get; then
    say "this is not Debian or Ubuntu; if a step fails, install the equivalents of: $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f='<${db:Status-Status}>' "$package" 2>/dev/null) == *'<installed>'* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    have sudo || die "packages are missing; run as root: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "installing missing packages${as_root[*]:+ with sudo}: ${missing[*]}"
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  # One broken third-party source fails the update, yet the install may still work.
  "${apt[@]}" update >&2 || say "could not refresh every package list; trying the install anyway"
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2 ||
    die "the install failed; run as root: apt-get install ${missing[*]}"
}

# shellcheck disable=SC2120 # the extra packages are optional
need_build_packages() {
  need_packages g++ meson ninja-build pkg-config fuse3 libfuse3-dev libsqlite3-dev libeigen3-dev \
    liblz4-dev libzstd-dev libxxhash-dev libhwy-dev libfmt-dev libspdlog-dev libcli11-dev \
    nlohmann-json3-dev libgtest-dev libgmock-dev libbenchmark-dev zlib1g-dev \
    libcurl4-openssl-dev libssl-dev libpugixml-dev libisal-dev ca-certificates "$@"
}

# configure FOLDER [MESON_OPTION...]: sets up a unity build. A folder that is set up already keeps
# its options.
configure() {
  local folder=$1 output
  shift
  [[ -f $folder/build.ninja ]] && return
  have meson || die "meson is missing; install it and ninja"
  say "configuring $folder"
  output=$(meson setup "$folder" -Dunity=on -Dunity_size=24 "$@" 2>&1) || die "$output"
}

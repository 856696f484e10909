#!/bin/sh
# Downloads a release of kindlb, checks its SHA-256, and installs the program.
set -eu

# A release fills these in, in the copy that it publishes.
url=''
version='latest'

usage() {
  cat <<TEXT
usage: sh install.sh [--version VERSION] [--url URL] [--dir FOLDER]

  --version VERSION   such as 0.1.0, or latest (default: $version)
  --url URL           the repository's page of releases, or a mirror (default: ${url:-none})
  --dir FOLDER        where the program goes (default: /usr/local/bin)
TEXT
}

# fail PROBLEM REMEDY [STATUS]
fail() {
  printf 'error: %s\nhelp: %s\n' "$1" "$2" >&2
  exit "${3:-1}"
}

has() { command -v "$1" >/dev/null 2>&1; }

is_version() {
  case $1 in
    *[!0-9A-Za-z.+-]*) return 1 ;;
    [0-9]*.[0-9]*.[0-9]*) return 0 ;;
    *) return 1 ;;
  esac
}

read_arguments() {
  dir=/usr/local/bin
  while [ $# -gt 0 ]; do
    flag=${1%%=*}
    case $1 in
      -h | --help) usage && exit ;;
      --version=* | --url=* | --dir=*) value=${1#*=} ;;
      --version | --url | --dir)
        value=${2:-}
        [ $# -eq 1 ] || shift
        ;;
      *) fail "unknown argument \"$1\"" "the flags are --version, --url and --dir" 2 ;;
    esac
    shift
    case $value in '' | -*) fail "$flag needs a value" "see --help" 2 ;; esac
    case $flag in
      --version) version=${value#v} ;;
      --url) url=${value%/} ;;
      --dir) dir=$value ;;
    esac
  done
  [ "$version" = latest ] || is_version "$version" ||
    fail "\"$version\" is not a version" "give one such as 0.1.0, or latest" 2
  case $url in
    https://?* | http://?*) ;;
    '') fail "this copy of the script does not know where the releases are" \
      "give --url, or use the install.sh of a release" 2 ;;
    *) fail "\"$url\" is not a URL" "start it with https:// or http://" 2 ;;
  esac
}

choose_target() {
  system=$(uname -s) processor=$(uname -m)
  case $system/$processor in
    Linux/x86_64) target=x86_64-unknown-linux-gnu ;;
    Linux/aarch64 | Linux/arm64) target=aarch64-unknown-linux-gnu ;;
    Darwin/x86_64) target=x86_64-apple-darwin ;;
    Darwin/arm64) target=aarch64-apple-darwin ;;
    MINGW* | MSYS* | CYGWIN*) fail "this script does not install on Windows" "unpack the .zip from $url" ;;
    *) fail "there is no release for $system on $processor" "build kindlb with cargo" ;;
  esac
}

check_tools() {
  has curl || has wget || fail "there is neither curl nor wget" "install one of them"
  has sha256sum || has shasum || fail "there is neither sha256sum nor shasum" "install one of them"
  { has tar && has gzip; } || fail "tar or gzip is missing" "install both"
}

# The new program waits beside the old one, where one rename replaces it even while it runs. It is
# also tried there, because many systems forbid programs in /tmp.
make_work_folder() {
  [ ! -d "$dir/kindlb" ] || fail "$dir/kindlb is a folder" "move it away, or give another --dir"
  { mkdir -p "$dir" && work=$(mktemp -d "$dir/.kindlb.XXXXXX"); } 2>/dev/null ||
    fail "cannot write to $dir" "run the script with sudo, or give --dir \"\$HOME/.local/bin\""
  trap 'rm -rf "$work"' EXIT
  trap 'exit 130' HUP INT TERM
}

# download URL FILE
download() {
  if has curl; then
    # A redirect must not lead from HTTPS to HTTP.
    curl --fail --silent --show-error --location --proto-redir "=https,${1%%:*}" \
      --connect-timeout 30 --speed-time 60 --retry 2 --output "$2" "$1"
  else
    wget -q -T 60 -t 2 -O "$2" "$1"
  fi
}

# Sets the archive's name and its checksum and, for "latest", the version.
find_archive() {
  if [ "$version" = latest ]; then
    sums=$url/latest/download/SHA256SUMS
  else
    sums=$url/download/v$version/SHA256SUMS
  fi
  download "$sums" "$work/sums" ||
    fail "cannot download $sums" "check the network, and that $url has the release \"$version\""

  # A list that has been through Windows has CRs, a byte order mark, capitals or "*" before a name.
  LC_ALL=C tr -d '\r*\357\273\277' <"$work/sums" >"$work/lines"
  while read -r expected archive || [ -n "$archive" ]; do
    listed=${archive#kindlb-}
    listed=${listed%"-$target.tar.gz"}
    if [ "$archive" = "kindlb-$listed-$target.tar.gz" ] && is_version "$listed"; then
      [ "$version" != latest ] || version=$listed
      [ "$version" != "$listed" ] || return 0
    fi
  done <"$work/lines"
  fail "$sums has no checksum of kindlb $version for $target" \
    "check that it is a release's list, choose another --version, or build kindlb with cargo"
}

sha256() { if has sha256sum; then sha256sum; else shasum -a 256; fi | cut -c-64; }

fetch_archive() {
  from=$url/download/v$version/$archive
  download "$from" "$work/archive" ||
    fail "cannot download $from" "check the network and the free space in $dir, then try again"
  actual=$(sha256 <"$work/archive")
  expected=$(printf %s "$expected" | tr A-F a-f)
  [ "$actual" = "$expected" ] ||
    fail "the checksum of $archive is $actual, but should be $expected" \
      "try again; if it stays wrong, do not use the files at $url"
}

install_program() {
  tar -xzOf - "${archive%.tar.gz}/kindlb" <"$work/archive" >"$work/kindlb" ||
    fail "cannot unpack kindlb from $archive" "check the free space in $dir, or choose another --version"
  chmod 755 "$work/kindlb"
  # Its standard input would be the rest of this script.
  said=$("$work/kindlb" version </dev/null) ||
    fail "kindlb $version does not run here" \
      "on Linux it needs glibc 2.35 or later, and a --dir that allows programs; or build it with cargo"
  [ "$said" = "kindlb $version" ] ||
    fail "$archive holds \"$said\"" "choose another --version, and tell whoever runs $url"
  mv -f "$work/kindlb" "$dir/kindlb" || fail "cannot replace $dir/kindlb" "remove it, or give another --dir"
}

report() {
  printf 'installed kindlb %s as %s\n' "$version" "$dir/kindlb"
  if ! found=$(command -v kindlb); then
    printf 'note: %s is not on the PATH\n' "$dir" >&2
  elif [ "$(sha256 <"$found")" != "$(sha256 <"$dir/kindlb")" ]; then
    printf 'note: the PATH leads to another kindlb, %s\n' "$found" >&2
  fi
}

# A shell reads all of a group before it runs any, so a download that breaks off does nothing.
{
  umask 022
  read_arguments "$@"
  choose_target
  check_tools
  make_work_folder
  find_archive
  fetch_archive
  install_program
  report
}

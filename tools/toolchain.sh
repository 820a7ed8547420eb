# shellcheck shell=bash
# Sourced by the scripts in tools/: installs the pinned environments and runs their Bazel.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${TANDEM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tandem}

die() {
  echo "error: $*" >&2
  exit 2
}

# Prints the path of a conda-compatible installer, fetching micromamba if there is none.
find_installer() {
  command -v micromamba || command -v mamba || command -v conda || fetch_micromamba
}

fetch_micromamba() {
  local release=https://github.com/mamba-org/micromamba-releases/releases/download/2.3.3-0
  local url=${TANDEM_MICROMAMBA_URL:-$release}/micromamba-linux-64
  local file=$cache/micromamba expected actual
  if [[ ! -x $file ]]; then
    mkdir -p "$cache"
    curl -fsSL -o "$file.part" "$url" || die "cannot download $url; install micromamba or conda"
    expected=$(curl -fsSL "$url.sha256") || die "cannot download $url.sha256"
    actual=$(sha256sum <"$file.part")
    [[ ${actual:0:64} == "${expected:0:64}" ]] || die "$url does not match its published SHA-256"
    chmod +x "$file.part"
    mv "$file.part" "$file"
  fi
  echo "$file"
}

# Prints the folder of the environment that file $1 describes, installing it first if need be.
# The folder is named by the file's hash, so that checkouts with different pins do not collide.
environment() {
  local prefix installer
  prefix=$cache/env-$(sha256sum <"$1" | cut -c1-12)
  mkdir -p "$cache"
  (
    flock 9
    [[ -e $prefix/.installed ]] && exit
    echo "Installing ${1#"$root"/} into $prefix" >&2
    installer=$(find_installer) || exit
    rm -rf "$prefix"
    CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$cache/mamba} \
      "$installer" env create --quiet --prefix "$prefix" --file "$1" >&2 ||
      die "cannot install $1"
    touch "$prefix/.installed"
  ) 9>"$prefix.lock" || return
  echo "$prefix"
}

# Sets `toolchain` to the build environment's folder.
use_toolchain() {
  [[ $(uname -sm) == "Linux x86_64" ]] || die "Tandem builds on Linux x86-64, not on $(uname -sm)"
  toolchain=$(environment "$root/environment.yml") || exit
}

# Runs `bazel COMMAND ARGS...` in the workspace. The environment's `bazel` wrapper does not quote
# its arguments, so this calls the real one. Bazel's own helpers find their libraries only when the
# output root is inside the environment.
bazel() {
  (
    cd "$root" &&
      PATH=$toolchain/bin:$PATH CC=$toolchain/bin/gcc JAVA_HOME=$toolchain/lib/jvm \
        TANDEM_TOOLCHAIN=$toolchain TANDEM_CACHE=$cache \
        exec "$toolchain/bin/bazel-real" --output_user_root="$toolchain/share/bazel" \
        "$1" --disk_cache="$cache/bazel" "${@:2}"
  )
}

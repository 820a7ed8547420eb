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

# Whether to build the GPU plug-in: as TANDEM_CUDA says, or else where there is a GPU or a toolkit.
wants_cuda() {
  case ${TANDEM_CUDA:-} in
  1) ;;
  0) return 1 ;;
  "") [[ -e /dev/nvidiactl || -e /usr/lib/wsl/lib/libcuda.so.1 || -e ${CUDA_HOME:-/usr/local/cuda}/bin/nvcc ]] ;;
  *) die "TANDEM_CUDA must be 0 or 1" ;;
  esac
}

# Sets `cuda_packages` to the folder of NVIDIA's pinned packages, or to nothing.
use_cuda() {
  cuda_packages=
  wants_cuda || return 0
  cuda_packages=$(environment "$root/tools/cuda-environment.yml")/lib/python3.13/site-packages || exit
}

# Runs `bazel COMMAND ARGS...` in the workspace. The environment's `bazel` wrapper does not quote
# its arguments, so this calls the real one. Bazel's own helpers find their libraries only when the
# output root is inside the environment.
bazel() {
  use_cuda
  (
    cd "$root" &&
      PATH=$toolchain/bin:$PATH CC=$toolchain/bin/gcc JAVA_HOME=$toolchain/lib/jvm \
        TANDEM_TOOLCHAIN=$toolchain TANDEM_CACHE=$cache TANDEM_CUDA_PACKAGES=$cuda_packages \
        exec "$toolchain/bin/bazel-real" --output_user_root="$toolchain/share/bazel" \
        "$1" --disk_cache="$cache/bazel" "${@:2}"
  )
}

# Builds a target. An up-to-date build says nothing, and a long one shows its progress.
build_quietly() {
  use_cuda
  bazel build --ui_event_filters=-info --show_result=0 --noshow_progress --check_up_to_date "$1" \
    >/dev/null 2>&1 || bazel build --show_result=0 --show_progress_rate_limit=5 "$1" >&2
}

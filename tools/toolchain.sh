# shellcheck shell=bash
# Sourced by the scripts in tools/: installs the pinned environments and runs their Bazel.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${TANDEM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tandem}
machine=$(uname -m)
# The oldest glibc that a release runs on.
oldest_glibc=2.34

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
  local url=${TANDEM_MICROMAMBA_URL:-$release}/micromamba-linux-${machine/x86_64/64}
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

# Sets `toolchain` to the build environment's folder, and makes this machine the target.
use_toolchain() {
  local glibc
  [[ $(uname -sm) =~ ^Linux\ (x86_64|aarch64)$ ]] ||
    die "Tandem builds on Linux, on x86-64 or aarch64, and not on $(uname -sm)"
  # The installer picks the newest sysroot that the machine's glibc allows, and a build against a
  # newer one than `oldest_glibc` would not run on other machines.
  glibc=$({ getconf GNU_LIBC_VERSION && echo "glibc $oldest_glibc"; } | sort -V | sed -n '1s/.* //p')
  toolchain=$(CONDA_OVERRIDE_GLIBC=$glibc environment "$root/environment.yml") || exit
  use_target "$machine"
}

# Makes architecture $1 the target of builds. Sets:
#   arch        that architecture
#   libraries   the environment that holds its libraries
#   gnu         the path of its compiler and binutils, up to the last dash
#   sysroot     the folder of its glibc
#   emulator    the words to put before a command of that architecture; none on such a machine
# shellcheck disable=SC2034 # The scripts that source this file read them.
use_target() {
  local compilers=$toolchain
  arch=$1 libraries=$toolchain emulator=()
  if cross_building; then
    [[ $arch == aarch64 ]] ||
      die "cannot build for '$arch' on $machine: the only cross-build is for aarch64, on x86_64"
    compilers=$(environment "$root/tools/cross-environment.yml") || exit
    libraries=$(CONDA_SUBDIR=linux-$arch CONDA_OVERRIDE_GLIBC=$oldest_glibc \
      environment "$root/tools/$arch-environment.yml") || exit
  fi
  gnu=$compilers/bin/$arch-conda-linux-gnu
  sysroot=$compilers/$arch-conda-linux-gnu/sysroot
  ! cross_building || emulator=("$compilers/bin/qemu-execve-$arch" -L "$sysroot")
}

cross_building() { [[ $arch != "$machine" ]]; }

# Whether to build the GPU plug-in: as TANDEM_CUDA says, or else where there is a GPU or a toolkit.
wants_cuda() {
  case ${TANDEM_CUDA:-} in
  1) ;;
  0) return 1 ;;
  "") [[ -e /dev/nvidiactl || -e /usr/lib/wsl/lib/libcuda.so.1 || -e ${CUDA_HOME:-/usr/local/cuda}/bin/nvcc ]] ;;
  *) die "TANDEM_CUDA must be 0 or 1" ;;
  esac
}

# Sets `cuda_packages` to the folder of NVIDIA's pinned packages, and `cuda_libraries` to that of the
# target's builds of those that are linked; or both to nothing.
use_cuda() {
  local prefix
  cuda_packages='' cuda_libraries=''
  wants_cuda || return 0
  prefix=$(environment "$root/tools/cuda-environment.yml") || exit
  cuda_packages=$prefix/lib/python3.13/site-packages
  cuda_libraries=$cuda_packages
  cross_building || return 0
  cuda_libraries=$prefix/$arch
  (
    flock 9
    [[ -e $cuda_libraries/.installed ]] && exit
    echo "Installing NVIDIA's libraries for $arch into $cuda_libraries" >&2
    rm -rf "$cuda_libraries"
    grep -oE 'nvidia-(cuda-runtime|cudnn-cu13)==.*' "$root/tools/cuda-environment.yml" |
      xargs "$prefix/bin/python" -m pip install --quiet --no-deps --target "$cuda_libraries" \
        --platform "manylinux2014_$arch" --platform "manylinux_2_27_$arch" >&2 ||
      die "cannot install NVIDIA's libraries for $arch"
    touch "$cuda_libraries/.installed"
  ) 9>"$prefix.lock" || exit
}

# Runs `bazel COMMAND ARGS...` in the workspace. The environment's `bazel` wrapper does not quote
# its arguments, so this calls the real one. Bazel's own helpers find their libraries only when the
# output root is inside the environment.
bazel() {
  local outputs=$toolchain/share/bazel
  local startup=("--output_user_root=$outputs") options=("--disk_cache=$cache/bazel")
  local variables=("CC=$toolchain/bin/gcc" "TANDEM_CXX=$toolchain/bin/g++")
  use_cuda
  [[ $arch != aarch64 ]] || options+=(--config=aarch64)
  # The build runs nothing that it has compiled, so Bazel can take the cross-compiler for the
  # machine's own. An output base of its own keeps the native build's files and links as they are.
  if cross_building; then
    startup+=("--output_base=$outputs/$arch-$(sha256sum <<<"$root" | cut -c1-12)")
    options+=(--config=cross)
    variables=("CC=$gnu-gcc" "TANDEM_CXX=$gnu-g++" "AR=$gnu-ar"
      "BAZEL_CXXOPTS=-isystem$libraries/include:-idirafter$toolchain/include"
      "BAZEL_LINKOPTS=-B$toolchain/bin:-L$libraries/lib:-Wl,-rpath,$libraries/lib")
  fi
  (
    cd "$root" &&
      PATH=$toolchain/bin:$PATH JAVA_HOME=$toolchain/lib/jvm TANDEM_CACHE=$cache \
        TANDEM_TOOLCHAIN=$toolchain TANDEM_ARCH=$arch TANDEM_LIBRARIES=$libraries \
        TANDEM_CUDA_PACKAGES=$cuda_packages TANDEM_CUDA_LIBRARIES=$cuda_libraries \
        exec env "${variables[@]}" "$toolchain/bin/bazel-real" "${startup[@]}" \
        "$1" "${options[@]}" "${@:2}"
  )
}

# Builds a target. An up-to-date build says nothing, and a long one shows its progress.
build_quietly() {
  use_cuda
  bazel build --ui_event_filters=-info --show_result=0 --noshow_progress --check_up_to_date "$1" \
    >/dev/null 2>&1 || bazel build --show_result=0 --show_progress_rate_limit=5 "$1" >&2
}

# FOLDER FILE...: the names of the libraries in FOLDER that the files load, directly or not. ldd
# would not do, since it reads only this machine's architecture.
libraries_of() {
  local files=("${@:2}") i name
  local -A found=()
  for ((i = 0; i < ${#files[@]}; i++)); do
    for name in $("$toolchain/bin/patchelf" --print-needed "${files[i]}"); do
      [[ -e $1/$name && -z ${found[$name]:-} ]] || continue
      found[$name]=1
      files+=("$1/$name")
    done
  done
  printf '%s\n' "${!found[@]}" | sort
}

# shellcheck shell=bash
# What ./dev needs, installed only where it is missing: system packages through apt, and the rest
# under build/. Sourced from the root of the repository.

readonly venv=$PWD/build/venv
# PyTorch has an environment of its own, as it pins other versions of NVIDIA's packages.
readonly torch_venv=$PWD/build/torch-venv
readonly extension_packages=(numpy 'nanobind>=2.9,<4')
readonly onednn=$PWD/build/onednn
readonly boost=$PWD/build/boost
readonly llama=$PWD/build/llama
# Two commands may run at once, and take turns with each installer.
readonly locks=$PWD/build/locks
mkdir -p "$locks"

say() { echo "dev: $*" >&2; }
have() { command -v "$1" >/dev/null; }
installed() { [[ $(dpkg-query -W -f '${db:Status-Status} ' "$1" 2>/dev/null) == installed* ]]; }

apt_get() {
  local command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@")
  if ((EUID == 0)); then
    "${command[@]}"
  elif have sudo; then
    sudo "${command[@]}"
  else
    say "there is no sudo; as root, run: apt-get $*"
    exit 1
  fi
}

apt_update_once() {
  [[ -v apt_updated ]] || apt_get update || say "apt-get update failed; using the lists at hand"
  apt_updated=1
}

# Sets `candidate` to the version that apt would install, or to nothing.
find_candidate() {
  candidate=
  have apt-get || return 0
  flock 9
  [[ -n $(apt-get indextargets) ]] || apt_update_once
  candidate=$(LC_ALL=C apt-cache policy "$1" | sed -n 's/^ *Candidate: \([0-9].*\)/\1/p')
} 9>"$locks/apt"

need_packages() {
  if ! have apt-get; then
    say "there is no apt here; assuming the equivalents of: $*"
    return
  fi
  local package missing=()
  for package; do installed "$package" || missing+=("$package"); done
  ((${#missing[@]})) || return 0
  flock 9
  say "installing ${missing[*]}"
  apt_update_once
  apt_get install -y --no-install-recommends "${missing[@]}" >&2
} 9>"$locks/apt"

# Fails if this release of the system has no such package.
try_package() {
  installed "$1" && return
  find_candidate "$1"
  [[ -n $candidate ]] || return 1
  need_packages "$1" || exit 1
}

# Fails, and does not end the script, only if pip does.
need_python_packages() {
  flock 9
  if ! "$venv/bin/python" -c 'import pip' 2>/dev/null; then
    python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
    python3 -m venv --clear "$venv"
  fi
  local requirement missing=()
  for requirement; do
    grep -qsxF "$requirement" "$venv/installed.txt" || missing+=("$requirement")
  done
  ((${#missing[@]})) || return 0
  say "installing ${missing[*]} in build/venv"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "${missing[@]}" || return
  printf '%s\n' "${missing[@]}" >>"$venv/installed.txt"
} 9>"$locks/pip"

need_build_tools() {
  local packages=(libfmt-dev libxxhash-dev libcli11-dev) library
  have "${CXX:-c++}" || packages+=(g++)
  have cmake || packages+=(cmake)
  have ninja || packages+=(ninja-build)
  have make || packages+=(make) # What plain CMake uses, as in the manual's commands.
  need_packages "${packages[@]}"
  # CMake fetches these with git where they are not packaged, as Zydis is not on Ubuntu 22.04.
  for library in libxbyak-dev libzydis-dev; do
    try_package "$library" || need_packages git ca-certificates
  done
}

# What every program of the benchmark needs.
need_bench_tools() { need_packages nlohmann-json3-dev; }

need_test_tools() {
  need_bench_tools
  need_packages catch2 bochs bochs-term qemu-user git pkg-config libdlpack-dev
  need_python_packages numpy pytest
}

# What builds the Python extension.
need_python_build_tools() {
  need_python_packages "${extension_packages[@]}" 'pip>=22.3'
  local headers
  headers=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
  [[ -e $headers/Python.h ]] || need_packages python3-dev
}

# Sets `kit_home` to a folder whose venv/ builds the extension for a version of Python, such as 3.12.
need_kit_python() {
  if [[ ! $1 =~ ^3\.[1-9][0-9]$ ]]; then
    say "expected a version of Python such as 3.12, got '$1'"
    exit 2
  fi
  kit_home=$PWD/build/kit-python$1
  [[ ! -e $kit_home/venv/installed.txt ]] || return 0
  local conda python=python$1
  local has_headers='import ensurepip, os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")'
  if ! "$python" -c "$has_headers" 2>/dev/null && try_package "python$1-dev"; then
    need_packages "python$1-venv"
    python=/usr/bin/python$1
  fi
  for conda in micromamba mamba conda; do
    if ! "$python" -c "$has_headers" 2>/dev/null && have "$conda"; then
      say "installing Python $1 from conda-forge in build/kit-python$1"
      rm -rf "$kit_home/conda"
      "$conda" create --quiet --yes --prefix "$kit_home/conda" --override-channels --channel conda-forge \
        "python=$1" >&2
      python=$kit_home/conda/bin/python
    fi
  done
  if ! "$python" -c "$has_headers" 2>/dev/null; then
    say "the kit's package needs Python $1 with its headers, and apt has none. Put python$1 on the path," \
      "or install micromamba, mamba or conda, or name another version: ./dev hardware-kit 3.N"
    exit 1
  fi
  "$python" -m venv --clear "$kit_home/venv"
  "$kit_home/venv/bin/python" -m pip install --quiet --disable-pip-version-check "${extension_packages[@]}"
  echo "${extension_packages[*]}" >"$kit_home/venv/installed.txt"
}

# Makes the environment $1 have the packages that follow.
need_environment() {
  local home=$1 packages=("${@:2}")
  local python=$home/bin/python stamp=$home/installed.txt
  flock 8
  [[ -x $python && $(cat "$stamp" 2>/dev/null) == "${packages[*]}" ]] && return
  need_python_packages uv
  say "installing ${packages[*]} in ${home#"$PWD"/}"
  [[ -x $python ]] || "$venv/bin/python" -m venv --without-pip "$home"
  # uv takes a fifth of the time, but does not read pip's settings.
  UV_SYSTEM_CERTS=1 UV_CACHE_DIR=$home/cache \
    "$venv/bin/uv" pip install --quiet --python "$python" "${packages[@]}" ||
    "$venv/bin/python" -m pip --python "$python" install --quiet "${packages[@]}"
  echo "${packages[*]}" >"$stamp"
} 8>"$locks/${1##*/}"

# What the Python package is tested with and compared with: about 6 GB.
need_torch() {
  need_environment "$torch_venv" 'torch<=2.16.0' 'transformers<=5.27.1' 'timm<=1.0.32' numpy pytest \
    ml_dtypes array-api-strict onnxruntime onnx pandas scipy faiss-cpu matplotlib
}

# A release of FBGEMM loads only into the PyTorch that it was built for: another 6 GB.
need_fbgemm() {
  need_environment "$PWD/build/fbgemm-venv" 'torch==2.14.*' fbgemm-gpu-cpu==1.9.0 numpy ml_dtypes
}

# Sets `wheels` to where NVIDIA's packages from PyPI lie. It is laid out as a toolkit is.
find_wheels() {
  wheels=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/nvidia/cu13
}

# Exports CUDA_HOME: a toolkit with the headers and NVRTC of CUDA 12.8 or later, which knows sm_120.
try_cuda() {
  local home
  for home in "${CUDA_HOME:-}" "${CUDA_PATH:-}" /usr/local/cuda; do
    if [[ -n $home && -e $home/include/nvrtc.h ]] &&
      compgen -G "$home/lib*/libnvrtc.so.*" >/dev/null &&
      grep -qsE '^#define CUDA_VERSION (120[89]|1[3-9][0-9]{2})[0-9]' "$home/include/cuda.h"; then
      export CUDA_HOME=$home
      return
    fi
  done
  need_python_packages nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96 || return
  find_wheels
  export CUDA_HOME=$wheels
}

# Puts nvdisasm on the path.
try_nvdisasm() {
  PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
  have nvdisasm && return
  need_python_packages nvidia-cuda-nvdisasm==13.2.51 || return
  find_wheels
  PATH=$PATH:$wheels/bin
}

# Sets `llvm_tool` to the command for a tool of LLVM, such as clang-format, in a major version.
# shellcheck disable=SC2034
need_llvm_tool() {
  if have "$1-$2" || try_package "$1-$2"; then
    llvm_tool=$1-$2
  else
    need_python_packages "$1==$2.*"
    llvm_tool=$venv/bin/$1
  fi
}

# Takes a name to show, a spec, a prefix and a file. Tries each conda until that file is there.
install_from_conda() {
  local conda name=$1 spec=$2 prefix=$3 file=$4
  for conda in micromamba mamba conda; do
    if [[ ! -e $file ]] && have "$conda"; then
      say "installing $name from conda-forge in build/${prefix##*/}"
      rm -rf "$prefix"
      "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
        "$spec" >&2 || rm -rf "$prefix"
    fi
  done
}

# CMake finds Boost's unordered_flat_map, of 1.81 or later, after this, unless it fails.
try_boost() {
  local header=include/boost/unordered/unordered_flat_map.hpp
  [[ ! -e /usr/$header ]] || return 0
  # apt would remove an older Boost to make room.
  if [[ ! -e /usr/include/boost/version.hpp ]]; then
    if try_package libboost1.81-dev || try_package libboost1.83-dev; then return; fi
  fi
  flock 7
  install_from_conda "Boost's headers" 'libboost-headers>=1.81' "$boost" "$boost/$header"
  if [[ -e $boost/$header ]]; then
    export Boost_ROOT=$boost
    return
  fi
  say "the CPU's benchmark needs the headers of Boost 1.81 or later. Install micromamba, mamba or" \
    "conda and run this again, or set Boost_ROOT."
  return 1
} 7>"$locks/conda"

# The library of bench/peers/llama_cpp.py, which repeats this release's structs: about 1 GB.
try_llama() {
  local library=$llama/lib/libllama.so
  flock 7
  install_from_conda "llama.cpp" 'llama.cpp=9222=cpu*' "$llama" "$library"
  [[ -e $library ]]
} 7>"$locks/conda"

# CMake finds oneDNN 3 after this, unless it fails.
try_onednn() {
  local config=$onednn/lib/cmake/dnnl/dnnl-config.cmake
  flock 9
  install_from_conda "oneDNN" 'onednn=3.13.*=omp*' "$onednn" "$config"
  if [[ -e $config ]]; then
    export dnnl_ROOT=$onednn
    return
  fi
  find_candidate libdnnl-dev
  if [[ $candidate == 3.* ]]; then
    say "using this system's oneDNN $candidate; with micromamba or conda you would get a current one"
    # Its CMake package asks for OpenCL.
    need_packages libdnnl-dev ocl-icd-opencl-dev || exit 1
    return
  fi
  say "the CPU's benchmark needs oneDNN 3, and apt has ${candidate:-none}. Install micromamba, mamba or" \
    "conda and run this again, or set dnnl_ROOT to a build of oneDNN 3 with OpenMP."
  return 1
} 9>"$locks/conda"

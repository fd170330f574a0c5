# shellcheck shell=bash
# What scripts/build, scripts/test and pip's build share. Sourcing it moves to the top of the checkout.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

build_packages=(
  g++ cmake make ninja-build
  libopenmpi-dev openmpi-bin libhdf5-dev libdnnl-dev libhwy-dev libutf8proc-dev libxxhash-dev zlib1g-dev
  libzstd-dev libfmt-dev libcli11-dev nlohmann-json3-dev libyaml-cpp-dev libprotobuf-dev protobuf-compiler
)

pip_python=python3

is_installed() {
  [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$1" 2> /dev/null) == installed* ]]
}

# Prints those that are missing of the build's packages and the ones given.
missing_packages() {
  local package wanted=("$@")
  [[ -f ${CONDA_PREFIX:-/no-conda}/include/dnnl.h ]] || wanted+=("${build_packages[@]}") # see environment.yml
  for package in "${wanted[@]}"; do
    is_installed "$package" || echo "$package"
  done
}

# Installs them. Where it cannot, it names them and goes on, because a cluster may provide the same libraries
# as modules.
install_packages() {
  local missing as_root=()
  mapfile -t missing < <(missing_packages "$@")
  ((EUID == 0)) || as_root=(sudo)
  local apt_get=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get --yes --quiet)

  if ((${#missing[@]} > 0)) && ! { command -v apt-get > /dev/null && "${as_root[@]}" true; }; then
    echo "warning: cannot install packages here. The build needs these, or their equivalents: ${missing[*]}" >&2
  elif ((${#missing[@]} > 0)); then
    "${apt_get[@]}" update
    "${apt_get[@]}" install --no-install-recommends "${missing[@]}"
  fi
}

# Unpacks one of NVIDIA's wheels into a folder, unless it is there. Only its C++ side is used, so which
# Python it was made for does not matter.
unpack_wheel() {
  local requirement=$1 folder=$2
  [[ -f $folder/requirement && $(< "$folder/requirement") == "$requirement" ]] && return
  "$pip_python" -m pip --version &> /dev/null || install_packages python3-pip
  rm -rf "$folder"
  PIP_ROOT_USER_ACTION=ignore "$pip_python" -m pip install --quiet --no-deps --no-compile --only-binary :all: \
    --python-version 3.11 --target "$folder" "$requirement"
  echo "$requirement" > "$folder/requirement"
}

# Takes cuDNN or NCCL from NVIDIA's wheel, unless the system has it: the toolkit comes with neither.
provide_nvidia_library() {
  local name=$1 version=$2 folder=$3/$1 major
  nvcc -E -x c++ -include "$name.h" /dev/null &> /dev/null && return
  major=$(nvcc --version | sed -n 's/.*release \([0-9]*\)\..*/\1/p')
  unpack_wheel "nvidia-$name-cu$major==$version" "$folder"
  local prefix=$folder/nvidia/$name
  ln -sfr "$prefix/lib/lib$name".so.? "$prefix/lib/lib$name.so"
  export CMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH:+$CMAKE_PREFIX_PATH:}$prefix
}

# Puts what the CUDA back end needs besides the toolkit into a build folder, given by its absolute path.
provide_nvidia_wheels() {
  unpack_wheel nvidia-cudnn-frontend==1.23.0 "$1/cudnn-frontend"
  unpack_wheel nvidia-cutlass==4.2.0.0 "$1/cutlass"
  provide_nvidia_library cudnn '9.19.*' "$1"
  provide_nvidia_library nccl '2.28.*' "$1"
}

# Configures build/, with the CUDA back end if there is an nvcc. The arguments go to cmake.
configure() {
  PATH=$PATH:/usr/local/cuda/bin
  if command -v nvcc > /dev/null && [[ $* != *LOCKSTEP_CUDA=OFF* ]]; then
    provide_nvidia_wheels "$PWD/build"
  fi
  cmake -S . -B build -G Ninja "$@"
}

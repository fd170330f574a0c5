# All that a build needs, for a machine on which you are not root:
#   conda env create -f environment.yml && conda activate lockstep
#   cmake --preset cpu && cmake --build --preset cpu && cmake --install build-cpu --prefix "$CONDA_PREFIX"
# For GPUs, put the cluster's nvcc on PATH and run scripts/build instead.
name: lockstep
channels: [conda-forge, nodefaults]
dependencies:
  - gcc=14
  - gxx=14
  - cmake
  - make
  - ninja
  - openmpi=5
  - hdf5=*=nompi_*
  - onednn=3.*=omp_*
  - libhwy
  - libprotobuf
  - libutf8proc
  - cli11
  - fmt
  - nlohmann_json
  - xxhash
  - yaml-cpp
  - zlib
  - zstd

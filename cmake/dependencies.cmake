# Everything comes from the system: scripts/build installs it, and CMake downloads nothing.
# The tests' Python may be on PATH, and comes with libraries of its own.
list(APPEND CMAKE_IGNORE_PREFIX_PATH ${PROJECT_SOURCE_DIR}/build/venv)
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_package(HDF5 REQUIRED COMPONENTS C)
find_package(ZLIB REQUIRED)
find_package(fmt REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(yaml-cpp REQUIRED)
if(NOT TARGET yaml-cpp::yaml-cpp)  # its name from 0.8 on
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()
find_package(hwy REQUIRED)
# From version 22 on, only its own config knows what it must be linked with. Debian's has none.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf REQUIRED)
endif()

# Defines the imported target `name` for a library whose packages ship no usable CMake config.
function(lockstep_find_library name header library)
  find_path(${library}_INCLUDE_DIR ${header} HINTS ${ARGN} PATH_SUFFIXES include REQUIRED)
  find_library(${library}_LIBRARY ${library} HINTS ${ARGN} PATH_SUFFIXES lib lib64 REQUIRED)
  add_library(${name} UNKNOWN IMPORTED)
  set_target_properties(${name} PROPERTIES IMPORTED_LOCATION ${${library}_LIBRARY}
                                           INTERFACE_INCLUDE_DIRECTORIES ${${library}_INCLUDE_DIR})
endfunction()

lockstep_find_library(oneDNN::dnnl dnnl.h dnnl)
lockstep_find_library(utf8proc::utf8proc utf8proc.h utf8proc)
lockstep_find_library(xxHash::xxhash xxhash.h xxhash)
lockstep_find_library(zstd::zstd zstd.h zstd)

cmake_minimum_required(VERSION 3.22)
if(SKBUILD)
  include(cmake/pip.cmake)
endif()
project(lockstep VERSION 0.1.0 DESCRIPTION "Trains neural networks on many GPUs or CPUs" LANGUAGES C CXX)

set(LOCKSTEP_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO when nvcc is found")
option(LOCKSTEP_TESTS "Build the tests" OFF)
option(LOCKSTEP_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
add_compile_options($<$<CONFIG:>:-O2>)  # inside a project that has no build type
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)  # the layers also make up the shared library
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
# Each folder is one translation unit and so reads the system's headers once. Names that are private to a file
# must therefore differ within a folder: scripts/lint checks it.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/cuda.cmake)
include(cmake/layer.cmake)
include(cmake/list_functions.cmake)

# A layer may include only the layers before it.
set(lockstep_layers core kernels distributed nn optim data experiment compiler train tools launch)
foreach(folder api ${lockstep_layers})
  add_subdirectory(${folder})
endforeach()
include(cmake/library.cmake)
if(PROJECT_IS_TOP_LEVEL)
  include(cmake/package.cmake)
endif()

if(LOCKSTEP_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()

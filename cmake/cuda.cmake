# Decides LOCKSTEP_WITH_CUDA and finds NVIDIA's libraries.
set(LOCKSTEP_WITH_CUDA ${LOCKSTEP_CUDA})
if(LOCKSTEP_CUDA STREQUAL "AUTO")
  include(CheckLanguage)
  check_language(CUDA)
  set(LOCKSTEP_WITH_CUDA OFF)
  if(CMAKE_CUDA_COMPILER)
    set(LOCKSTEP_WITH_CUDA ON)
  endif()
endif()
message(STATUS "CUDA back end: ${LOCKSTEP_WITH_CUDA}")
if(NOT LOCKSTEP_WITH_CUDA)
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real)  # until the compiler's version is known
  set(lockstep_chooses_architectures ON)
endif()
# Targets name the runtime themselves, so that the tests can link a double in its place.
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
enable_language(CUDA)
if(lockstep_chooses_architectures)
  # Machine code for A100 (which also runs on sm_86 and sm_89), H100 and B200, and PTX for whatever is newer.
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real)
  endif()
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # CMake knows this only from 3.25.2
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
find_package(CUDAToolkit REQUIRED)

get_filename_component(toolkit_root ${CUDAToolkit_BIN_DIR} DIRECTORY)
lockstep_find_library(NVIDIA::cudnn cudnn.h cudnn ${toolkit_root})
lockstep_find_library(NVIDIA::nccl nccl.h nccl ${toolkit_root})

# Finds headers that come in one of NVIDIA's wheels, which scripts/build unpacks into build/<folder>.
function(lockstep_find_wheel_headers variable header folder requirement)
  find_path(${variable} ${header} PATH_SUFFIXES include cutlass_library/source/include
            HINTS ${PROJECT_BINARY_DIR}/${folder} ${PROJECT_SOURCE_DIR}/build/${folder})
  if(NOT ${variable})
    message(FATAL_ERROR "The CUDA back end needs ${header}. scripts/build fetches it. So does\n"
                        "  pip install --no-deps --target ${PROJECT_BINARY_DIR}/${folder} ${requirement}\n"
                        "To build for CPUs only, configure with -DLOCKSTEP_CUDA=OFF.")
  endif()
endfunction()
lockstep_find_wheel_headers(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h cudnn-frontend nvidia-cudnn-frontend==1.23.0)
lockstep_find_wheel_headers(CUTLASS_INCLUDE_DIR cute/arch/mma_sm80.hpp cutlass nvidia-cutlass==4.2.0.0)

# The toolkit's headers without its libraries.
add_library(lockstep_cuda_headers INTERFACE)
target_include_directories(lockstep_cuda_headers SYSTEM INTERFACE
  ${CUDAToolkit_INCLUDE_DIRS} ${cudnn_INCLUDE_DIR} ${nccl_INCLUDE_DIR})

# cmake -S . -B build -DCMAKE_PREFIX_PATH=WHERE_LOCKSTEP_IS_INSTALLED [-DWITH_CUDA=ON] && cmake --build build
cmake_minimum_required(VERSION 3.22)
project(softsign_net CXX)
find_package(lockstep REQUIRED)

add_executable(softsign_net softsign_net.cpp)
target_link_libraries(softsign_net PRIVATE lockstep::lockstep)

option(WITH_CUDA "Give the op its GPU kernel too" OFF)
if(WITH_CUDA)
  enable_language(CUDA)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # CMake knows this only from 3.25.2
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  set_source_files_properties(softsign_net.cpp PROPERTIES LANGUAGE CUDA)
  set_target_properties(softsign_net PROPERTIES CUDA_ARCHITECTURES "80-real;90" CUDA_RUNTIME_LIBRARY Shared)
endif()

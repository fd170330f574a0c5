# Says which GPUs a user's build is for. The tests' own build may be for fewer.
cmake_minimum_required(VERSION 3.22)
project(default_build LANGUAGES CXX)
set(LOCKSTEP_CUDA ON)
function(lockstep_find_library)
endfunction()
include(../../../cmake/cuda.cmake)
message(STATUS "Architectures: ${CMAKE_CUDA_ARCHITECTURES}.")

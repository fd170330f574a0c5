if(NOT LOCKSTEP_WITH_CUDA)
  return()
endif()
find_package(Boost REQUIRED CONFIG COMPONENTS context)

# The emulated GPU, and doubles of the CUDA runtime, cuBLASLt and NCCL. It needs nothing of the product.
file(GLOB sources CONFIGURE_DEPENDS gpu/*.cpp doubles/*.cpp)
file(GLOB cudnn_stand_ins CONFIGURE_DEPENDS doubles/cudnn_*.cpp)
list(FILTER sources EXCLUDE REGEX "/cudnn_[a-z_]*\\.cpp$")
add_library(lockstep_emulator STATIC ${sources})
target_include_directories(lockstep_emulator PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(lockstep_emulator PUBLIC lockstep_cuda_headers fmt::fmt
                                        PRIVATE Boost::context MPI::MPI_CXX Threads::Threads lockstep_warnings)

# What the host compiler needs to build a .cu file.
set(emulation_options -include ${CMAKE_CURRENT_SOURCE_DIR}/prelude.h -O1 -fno-strict-aliasing
                      -fsanitize=alignment -fno-sanitize-recover=alignment)

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
add_library(lockstep_emulated_kernels OBJECT ${kernels})
lockstep_combine_by_folder(lockstep_emulated_kernels)
target_compile_options(lockstep_emulated_kernels PRIVATE ${emulation_options})
target_link_libraries(lockstep_emulated_kernels PRIVATE lockstep_kernels lockstep_emulator lockstep_warnings)

# Takes the place of lockstep_cuda, and links no NVIDIA library.
add_library(lockstep_cuda_emulated STATIC $<TARGET_OBJECTS:lockstep_emulated_kernels> ${cudnn_stand_ins})
target_link_libraries(lockstep_cuda_emulated PUBLIC lockstep_cuda_host lockstep_kernels lockstep_emulator
                                             PRIVATE lockstep_warnings)

# The emulator's own tests need the product's headers for launch(), and none of its code.
file(GLOB kernel_tests CONFIGURE_DEPENDS tests/*_test.cu)
set_source_files_properties(${kernel_tests} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${emulation_options}")
lockstep_test(emulator_test SOURCES tests/*_test.cpp tests/*_test.cu LIBRARIES lockstep_emulator)
target_include_directories(emulator_test PRIVATE $<TARGET_PROPERTY:lockstep_kernels,INTERFACE_INCLUDE_DIRECTORIES>)
# CuTe needs libcu++, which CUDA 13 keeps in a folder of its own.
list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE cccl)
target_include_directories(emulator_test SYSTEM PRIVATE ${CUTLASS_INCLUDE_DIR} ${cccl})

lockstep_test_program(emulator_nccl_test SOURCES tests/nccl_ranks.cpp tests/nccl_four_ranks.cpp
                      LIBRARIES lockstep_emulator MPI::MPI_CXX)
set(run_nccl_test --oversubscribe --bind-to none $<TARGET_FILE:emulator_nccl_test>)
add_test(NAME emulator_nccl_test COMMAND ${MPIEXEC_EXECUTABLE} -n 2 ${run_nccl_test} --gtest_filter=Nccl.*)
add_test(NAME emulator_nccl_test_on_four COMMAND ${MPIEXEC_EXECUTABLE} -n 4 ${run_nccl_test} --gtest_filter=NcclOnFour.*)
set_tests_properties(emulator_nccl_test emulator_nccl_test_on_four PROPERTIES
  TIMEOUT 120 ENVIRONMENT "OMPI_ALLOW_RUN_AS_ROOT=1;OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1")

if(NOT LOCKSTEP_WITH_CUDA)
  return()
endif()

# Compiled once, for the real cuDNN and for its stand-in.
add_library(lockstep_cudnn_calls OBJECT calls_test.cpp)
target_compile_options(lockstep_cudnn_calls PRIVATE -O0)
target_link_libraries(lockstep_cudnn_calls PRIVATE lockstep_kernels lockstep_cuda_headers lockstep_warnings GTest::gmock)

lockstep_test(cudnn_tests SOURCES *graph_test.cpp deferred_libraries_test.cpp
              LIBRARIES lockstep_cudnn_calls lockstep_cuda)

# Without its cache, the loader finds the toolkit only through the program's RUNPATH.
file(GLOB loader /lib64/ld-linux-*.so.? /lib/ld-linux-aarch64.so.?)
if(loader)
  list(GET loader 0 loader)
  add_test(NAME cudnn_tests_off_the_library_path
           COMMAND ${loader} --inhibit-cache $<TARGET_FILE:cudnn_tests> --gtest_filter=DeferredLibraries.*)
  set_tests_properties(cudnn_tests_off_the_library_path PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=)
endif()

if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
  add_test(NAME default_cuda_architectures
           COMMAND ${CMAKE_COMMAND} -E env --unset=CUDAARCHS ${CMAKE_COMMAND} -G ${CMAKE_GENERATOR}
                   -S ${CMAKE_CURRENT_SOURCE_DIR}/default_build -B default_build -U CMAKE_CUDA_ARCHITECTURES
                   -DCMAKE_CUDA_COMPILER=${CMAKE_CUDA_COMPILER} -DCUDNN_FRONTEND_INCLUDE_DIR=${CUDNN_FRONTEND_INCLUDE_DIR}
                   -DCUTLASS_INCLUDE_DIR=${CUTLASS_INCLUDE_DIR})
  set_tests_properties(default_cuda_architectures PROPERTIES
                       PASS_REGULAR_EXPRESSION "Architectures: 80-real.90.100-real\\.")
endif()

# The real cuDNN's plans, with no GPU: see deviceless.h. One ctest entry, because its libraries load slowly.
add_library(lockstep_paper_driver SHARED paper_driver.cpp)
set_target_properties(lockstep_paper_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
lockstep_test_program(cudnn_plan_tests SOURCES deviceless.cpp plans_test.cpp LIBRARIES lockstep_cuda)
target_link_libraries(cudnn_plan_tests PRIVATE -Wl,--push-state,--no-as-needed lockstep_paper_driver -Wl,--pop-state)
foreach(function Create Destroy SetStream BackendCreateDescriptor BackendFinalize)
  target_link_options(cudnn_plan_tests PRIVATE LINKER:--wrap=cudnn${function})
endforeach()
add_test(NAME cudnn_plan_tests COMMAND cudnn_plan_tests --gtest_brief=1)

add_executable(cudnn_tests_emulated convolution_refusal_test.cpp)
target_compile_options(cudnn_tests_emulated PRIVATE -O0)
target_link_libraries(cudnn_tests_emulated
  PRIVATE lockstep_cudnn_calls lockstep_cuda_emulated GTest::gmock GTest::gtest_main)
add_test(NAME cudnn_tests_emulated COMMAND cudnn_tests_emulated)

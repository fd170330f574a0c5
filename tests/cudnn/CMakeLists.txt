if(NOT LOCKSTEP_WITH_CUDA)
  return()
endif()

# Compiled once, for the real cuDNN and for its stand-in.
add_library(lockstep_cudnn_calls OBJECT calls_test.cpp)
target_compile_options(lockstep_cudnn_calls PRIVATE -O0)
target_link_libraries(lockstep_cudnn_calls PRIVATE lockstep_kernels lockstep_cuda_headers lockstep_warnings GTest::gmock)

lockstep_test(cudnn_tests SOURCES *graph_test.cpp deferred_libraries_test.cpp
              LIBRARIES lockstep_cudnn_calls lockstep_cuda)

add_executable(cudnn_tests_emulated convolution_refusal_test.cpp)
target_compile_options(cudnn_tests_emulated PRIVATE -O0)
target_link_libraries(cudnn_tests_emulated
  PRIVATE lockstep_cudnn_calls lockstep_cuda_emulated GTest::gmock GTest::gtest_main)
add_test(NAME cudnn_tests_emulated COMMAND cudnn_tests_emulated)

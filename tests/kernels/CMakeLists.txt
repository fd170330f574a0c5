# The checks on the rows of the op table, compiled once for the three programs that run it.
file(GLOB harness CONFIGURE_DEPENDS harness/*.cpp)
add_library(lockstep_op_harness OBJECT ${harness})
target_compile_options(lockstep_op_harness PRIVATE -O1)
target_link_libraries(lockstep_op_harness PUBLIC lockstep_op_table GTest::gtest PRIVATE lockstep_warnings)

# One ctest entry a program, because its hundreds of rows take less time each than starting a process.
function(lockstep_op_table_test name)
  lockstep_test_program(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE lockstep_op_harness)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT OMP_WAIT_POLICY=passive)
endfunction()

lockstep_op_table_test(kernel_tests SOURCES main_cpu.cpp *_test.cpp LIBRARIES hwy::hwy)
target_compile_definitions(kernel_tests PRIVATE
  LOCKSTEP_QUANTIZED_TABLE="${PROJECT_SOURCE_DIR}/tests/reference/results/quantized.txt"
  LOCKSTEP_FP8_TABLE="${PROJECT_SOURCE_DIR}/tests/reference/results/fp8.txt")
if(TARGET lockstep_cuda_emulated)
  lockstep_op_table_test(kernel_tests_emulated SOURCES main_cuda.cpp flash_counts.cpp LIBRARIES lockstep_cuda_emulated)
  add_test(NAME kernel_tests_unfused_bias COMMAND kernel_tests_emulated --gtest_brief=1 --gtest_filter=matmul.*bias*)
  set_tests_properties(kernel_tests_unfused_bias PROPERTIES ENVIRONMENT LOCKSTEP_EMULATED_FAULT=no_bias_epilogue)
endif()
if(TARGET lockstep_cuda)
  lockstep_op_table_test(kernel_tests_gpu SOURCES main_cuda.cpp large_cases.cpp LIBRARIES lockstep_cuda)
  target_compile_definitions(kernel_tests_gpu PRIVATE LOCKSTEP_LARGE_CASES)
  set_tests_properties(kernel_tests_gpu PROPERTIES SKIP_RETURN_CODE 77)
endif()

# The table of op cases and its checks, compiled once for the three programs that run it.
file(GLOB harness CONFIGURE_DEPENDS harness/*.cpp references.cpp)
file(GLOB cases CONFIGURE_DEPENDS cases/*.cpp)
add_library(lockstep_op_table OBJECT ${harness} ${cases})
target_link_libraries(lockstep_op_table PUBLIC lockstep_kernels GTest::gtest PRIVATE lockstep_warnings)
set_source_files_properties(${harness} PROPERTIES COMPILE_OPTIONS -O1)
set_source_files_properties(${cases} harness/suite.cpp PROPERTIES COMPILE_OPTIONS -O0)

# One ctest entry a program, because its hundreds of rows take less time each than starting a process.
function(lockstep_op_table_test name)
  lockstep_test_program(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE lockstep_op_table)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT OMP_WAIT_POLICY=passive)
endfunction()

lockstep_op_table_test(kernel_tests SOURCES main_cpu.cpp *_test.cpp LIBRARIES hwy::hwy)
if(TARGET lockstep_cuda_emulated)
  lockstep_op_table_test(kernel_tests_emulated SOURCES main_cuda.cpp LIBRARIES lockstep_cuda_emulated)
endif()
if(TARGET lockstep_cuda)
  lockstep_op_table_test(kernel_tests_gpu SOURCES main_cuda.cpp large_cases.cpp LIBRARIES lockstep_cuda)
  set_tests_properties(kernel_tests_gpu PROPERTIES SKIP_RETURN_CODE 77)
endif()

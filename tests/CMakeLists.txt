find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

# Tests compile in half the time without the optimiser; the code under test keeps it.
function(lockstep_test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  file(GLOB sources CONFIGURE_DEPENDS ${arg_SOURCES})
  add_executable(${name} ${sources})
  target_compile_options(${name} PRIVATE -O0)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} lockstep_warnings GTest::gmock GTest::gtest_main)
endfunction()

# A GoogleTest program that ctest runs, with its property tests seeded.
function(lockstep_test name)
  lockstep_test_program(${name} ${ARGN})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES TIMEOUT 300 ENVIRONMENT RC_PARAMS=seed=1)
endfunction()
include(GoogleTest)

# The emulator comes first: other folders test for its targets.
file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
list(PREPEND folders ${CMAKE_CURRENT_SOURCE_DIR}/emulator/CMakeLists.txt)
list(REMOVE_DUPLICATES folders)
foreach(list_file ${folders})
  get_filename_component(folder ${list_file} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

# The whole program on emulated GPUs, for the tests in integration/.
if(TARGET lockstep_cuda_emulated)
  add_executable(lockstep_emulated ${PROJECT_SOURCE_DIR}/launch/program/main.cpp)
  target_link_libraries(lockstep_emulated PRIVATE lockstep_launch lockstep_cuda_emulated lockstep_warnings)
endif()

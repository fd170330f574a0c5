# The sources under test need only core/ and yaml-cpp.
set(include_root ${CMAKE_CURRENT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${include_root})
file(CREATE_LINK ${PROJECT_SOURCE_DIR} ${include_root}/lockstep SYMBOLIC)

lockstep_test(config_test
  SOURCES *.cpp ${PROJECT_SOURCE_DIR}/train/config*.cpp ${PROJECT_SOURCE_DIR}/train/yaml*.cpp
          ${PROJECT_SOURCE_DIR}/optim/schedule.cpp
  LIBRARIES lockstep_core yaml-cpp)
target_include_directories(config_test PRIVATE ${include_root})

lockstep_test(fuzz_test SOURCES *.cpp LIBRARIES lockstep_train xxHash::xxhash)

# The program that scripts/fuzz builds. It leaves out the kernels, which no reader calls and which are slow to
# compile with sanitizers. References to them stay unresolved: a call to one would crash.
if(CMAKE_BUILD_TYPE STREQUAL "Fuzz")
  add_executable(fuzzer libfuzzer.cpp data_targets.cpp train_targets.cpp)
  foreach(layer core distributed nn models optim data experiment compiler train)
    target_sources(fuzzer PRIVATE $<TARGET_OBJECTS:lockstep_${layer}>)
  endforeach()
  target_include_directories(fuzzer PRIVATE $<TARGET_PROPERTY:lockstep_train,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_libraries(fuzzer PRIVATE fmt::fmt protobuf::libprotobuf-lite utf8proc::utf8proc yaml-cpp::yaml-cpp
                                       xxHash::xxhash)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer -no-pie LINKER:--unresolved-symbols=ignore-all)
endif()

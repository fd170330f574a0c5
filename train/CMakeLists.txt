set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(OUTPUT ${generated}/event.pb.cc ${generated}/event.pb.h
  COMMAND protobuf::protoc --cpp_out=${generated} event.proto
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/run DEPENDS run/event.proto)

lockstep_layer(train)
target_sources(lockstep_train PRIVATE ${generated}/event.pb.cc)
set_source_files_properties(${generated}/event.pb.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -w)
target_include_directories(lockstep_train SYSTEM PRIVATE ${generated})
target_link_libraries(lockstep_train
  PUBLIC lockstep_compiler
  PRIVATE nlohmann_json::nlohmann_json protobuf::libprotobuf-lite xxHash::xxhash)
lockstep_optimise_lightly(lockstep_train)

# For LD_PRELOAD in the tests of integration/, which look for it beside the program.
add_library(file_faults MODULE file_faults.cpp)
set_target_properties(file_faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
target_link_libraries(file_faults PRIVATE ${CMAKE_DL_LIBS} lockstep_warnings)
# It is loaded into mpirun too, which has no sanitizer's runtime.
target_compile_options(file_faults PRIVATE -fno-sanitize=all)
target_link_options(file_faults PRIVATE -fno-sanitize=all)

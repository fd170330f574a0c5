# The rows of the op table, for `lockstep doctor` and the tests. They only describe work, and compile in half the
# time without the optimiser. The shared float64 formulas are where the tests spend theirs.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(lockstep_op_table STATIC ${sources})
target_compile_options(lockstep_op_table PRIVATE -O0)
set_source_files_properties(references.cpp PROPERTIES COMPILE_OPTIONS -O1)
target_link_libraries(lockstep_op_table PUBLIC lockstep_kernels PRIVATE lockstep_warnings)
lockstep_list_functions(lockstep_op_table case_files.h rows *.cpp)

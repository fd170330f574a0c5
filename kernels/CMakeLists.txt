# The CUDA back end's workspace rules and attention's routes are part of every build: see workspace.h.
lockstep_layer(kernels EXCEPT ^cuda/)
file(GLOB_RECURSE cuda_rules CONFIGURE_DEPENDS cuda/workspace.cpp cuda/route.cpp)
target_sources(lockstep_kernels PRIVATE ${cuda_rules})
set_source_files_properties(${cuda_rules} PROPERTIES UNITY_GROUP cuda_rules)
target_link_libraries(lockstep_kernels PUBLIC lockstep_core PRIVATE oneDNN::dnnl hwy::hwy OpenMP::OpenMP_CXX)
target_compile_options(lockstep_kernels PRIVATE $<$<CONFIG:Release>:-O3>)  # whatever the other layers get
lockstep_compile_apart(cpu/*.cpp)  # Highway has each of them include itself

if(LOCKSTEP_WITH_CUDA)
  add_subdirectory(cuda)
endif()

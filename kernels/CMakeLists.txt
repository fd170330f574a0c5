# The CUDA back end's workspace rules and attention's routes are part of every build: see workspace.h.
lockstep_layer(kernels *.cpp cpu/*.cpp cuda/*workspace.cpp cuda/attention_route.cpp)
target_link_libraries(lockstep_kernels PUBLIC lockstep_core PRIVATE oneDNN::dnnl hwy::hwy OpenMP::OpenMP_CXX)
target_compile_options(lockstep_kernels PRIVATE $<$<CONFIG:Release>:-O3>)  # whatever the other layers get
lockstep_compile_apart(cpu/*.cpp)  # Highway has each of them include itself

if(LOCKSTEP_WITH_CUDA)
  add_subdirectory(cuda)
endif()

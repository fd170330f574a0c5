# The CUDA back end's routes are plain C++ and part of every build, so that a job for GPUs can be planned without CUDA.
lockstep_layer(kernels EXCEPT "^(cuda|cases)/")
file(GLOB_RECURSE cuda_rules CONFIGURE_DEPENDS cuda/route.cpp cuda/sdpa.cpp)
target_sources(lockstep_kernels PRIVATE ${cuda_rules})
set_source_files_properties(${cuda_rules} PROPERTIES UNITY_GROUP cuda_rules)
target_link_libraries(lockstep_kernels PUBLIC lockstep_core PRIVATE oneDNN::dnnl hwy::hwy OpenMP::OpenMP_CXX)
target_compile_options(lockstep_kernels PRIVATE $<$<CONFIG:Release>:-O3>)  # whatever the other layers get
lockstep_compile_apart(cpu/*.cpp)  # Highway has each of them include itself
lockstep_list_functions(lockstep_kernels cpu_kernel_files.h kernels cpu/*.cpp)

add_subdirectory(cases)
if(LOCKSTEP_WITH_CUDA)
  add_subdirectory(cuda)
endif()

set(sources *.cpp)
if(LOCKSTEP_WITH_CUDA)
  list(APPEND sources cuda/*.cpp)
endif()
lockstep_layer(distributed ${sources})
target_link_libraries(lockstep_distributed PUBLIC lockstep_kernels Threads::Threads
                                           PRIVATE MPI::MPI_CXX $<TARGET_NAME_IF_EXISTS:lockstep_cuda_headers>)
lockstep_compile_apart(cuda/*.cpp)  # so that a program that never calls them links without NCCL

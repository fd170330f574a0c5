if(LOCKSTEP_WITH_CUDA)
  lockstep_layer(distributed)
else()
  lockstep_layer(distributed EXCEPT nccl)
endif()
target_link_libraries(lockstep_distributed PUBLIC lockstep_kernels Threads::Threads
                                           PRIVATE MPI::MPI_CXX $<TARGET_NAME_IF_EXISTS:lockstep_cuda_headers>)
lockstep_compile_apart(nccl_*.cpp)  # so that a program that never calls them links without NCCL

if(NOT LOCKSTEP_WITH_CUDA)
  return()
endif()

# tests/integration/hardware/test_machine_code.py reads the kernels out of the program. Some toolkits have no cuobjdump to
# decompress them.
add_library(lockstep_planted_kernels STATIC planted_kernels.cu)
set_target_properties(lockstep_planted_kernels PROPERTIES ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
foreach(target lockstep_cuda lockstep_planted_kernels)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--no-compress>)
endforeach()

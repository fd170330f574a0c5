# Host code is compiled once. The program links it with NVIDIA's libraries, and the tests with doubles.
file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER host_sources EXCLUDE REGEX "/(route|sdpa|cudnn_[a-z_]*|deferred_libraries)\\.cpp$")
add_library(lockstep_cuda_host OBJECT ${host_sources})
target_link_libraries(lockstep_cuda_host PUBLIC lockstep_kernels lockstep_cuda_headers ${CMAKE_DL_LIBS}
                                         PRIVATE lockstep_warnings)
lockstep_list_functions(lockstep_cuda_host cuda_kernel_files.h kernels *.cu *.cpp)

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS *.cu)
lockstep_compile_apart(flash.cu)  # it takes as long as the rest of its folder
lockstep_combine_cuda_by_folder(kernels)
file(GLOB_RECURSE cudnn_sources CONFIGURE_DEPENDS cudnn_*.cpp)
add_library(lockstep_cuda STATIC ${kernels} ${cudnn_sources} deferred_libraries.cpp)
target_include_directories(lockstep_cuda SYSTEM PRIVATE ${CUDNN_FRONTEND_INCLUDE_DIR} ${CUTLASS_INCLUDE_DIR})
target_compile_options(lockstep_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-lineinfo;--threads=0;--expt-relaxed-constexpr>")
# fmt 9 turns constexpr off under nvcc, and then does not compile as C++20.
target_compile_definitions(lockstep_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:FMT_USE_CONSTEXPR=1>)
target_link_libraries(lockstep_cuda
  PUBLIC lockstep_cuda_host lockstep_kernels CUDA::cudart NVIDIA::cudnn NVIDIA::nccl
  PRIVATE lockstep_warnings)
# These two are loaded when a GPU is opened, and found through the RUNPATH as if they were linked.
foreach(library ${CUDA_cublasLt_LIBRARY} ${CUDA_nvrtc_LIBRARY})
  get_filename_component(library_folder ${library} DIRECTORY)
  target_link_directories(lockstep_cuda INTERFACE ${library_folder})
endforeach()
# cuDNN's frontend is slow to compile even unoptimised, and it only describes work for the GPU. The option is the
# target's, because a file with options of its own is left out of the combined translation unit.
target_compile_options(lockstep_cuda PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)

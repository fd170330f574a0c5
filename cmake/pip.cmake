# Under `pip install`, does what scripts/build does before it configures, but installs no system package.
function(lockstep_run_setup code output)
  execute_process(COMMAND bash -euc "source scripts/setup.sh; pip_python=$1; ${code}"
                          bash ${Python_EXECUTABLE} ${CMAKE_BINARY_DIR}
                  WORKING_DIRECTORY ${CMAKE_SOURCE_DIR} OUTPUT_VARIABLE printed COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[^\n]+" lines "${printed}")
  set(${output} ${lines} PARENT_SCOPE)
endfunction()

# Only a warning, because a cluster may provide the same libraries as modules.
lockstep_run_setup(missing_packages missing)
list(REMOVE_ITEM missing cmake make ninja-build)  # pip brings its own
if(missing)
  list(JOIN missing " " missing)
  message(WARNING "The build needs these system packages, or their equivalents. On Debian or Ubuntu, run\n"
                  "  sudo apt-get install ${missing}")
endif()

set(ENV{PATH} "$ENV{PATH}:/usr/local/cuda/bin")
find_program(LOCKSTEP_NVCC nvcc)
if(LOCKSTEP_NVCC AND (LOCKSTEP_CUDA OR NOT DEFINED LOCKSTEP_CUDA))
  lockstep_run_setup([[provide_nvidia_wheels "$2"]] ignored)
  list(APPEND CMAKE_PREFIX_PATH ${CMAKE_BINARY_DIR}/cudnn/nvidia/cudnn ${CMAKE_BINARY_DIR}/nccl/nvidia/nccl)
endif()

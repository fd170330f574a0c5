if(LOCKSTEP_WITH_CUDA)
  lockstep_layer(launch EXCEPT "^program/|/no_gpus")
else()
  lockstep_layer(launch EXCEPT "^program/|/gpus")
endif()
target_link_libraries(lockstep_launch PUBLIC lockstep_tools
                                      PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX $<TARGET_NAME_IF_EXISTS:lockstep_cuda_headers>)
target_compile_definitions(lockstep_launch PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
lockstep_optimise_lightly(lockstep_launch)

add_executable(lockstep program/main.cpp)
target_link_libraries(lockstep PRIVATE lockstep_launch $<TARGET_NAME_IF_EXISTS:lockstep_cuda> lockstep_warnings)

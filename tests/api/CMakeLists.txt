# A program with a model, a loss, an optimizer and an op of its own, for tests/integration/models/test_extensions.py.
# Its code sees only the public headers. Its GPUs are emulated, if the build has any.
add_library(lockstep_extensions OBJECT extensions.cpp objective.cpp)
target_compile_options(lockstep_extensions PRIVATE -O0)
target_link_libraries(lockstep_extensions PRIVATE lockstep_api lockstep_warnings $<TARGET_NAME_IF_EXISTS:lockstep_cuda_headers>)

add_executable(lockstep_extended)
target_link_libraries(lockstep_extended PRIVATE lockstep_extensions lockstep_launch $<TARGET_NAME_IF_EXISTS:lockstep_cuda_emulated>)
if(LOCKSTEP_WITH_CUDA)
  target_compile_definitions(lockstep_extensions PRIVATE LOCKSTEP_HAS_CUDA)
endif()

# Only for the linters: the integration tests build it against an installed Lockstep.
add_library(lockstep_example OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/custom_model/softsign_net.cpp)
target_link_libraries(lockstep_example PRIVATE lockstep_api lockstep_warnings)

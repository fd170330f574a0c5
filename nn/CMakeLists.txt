lockstep_layer(nn EXCEPT ^models/)
target_link_libraries(lockstep_nn PUBLIC lockstep_distributed PRIVATE xxHash::xxhash OpenMP::OpenMP_CXX)
add_subdirectory(models)

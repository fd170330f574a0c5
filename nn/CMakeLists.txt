lockstep_layer(nn *.cpp models/*.cpp)
target_link_libraries(lockstep_nn PUBLIC lockstep_distributed PRIVATE xxHash::xxhash OpenMP::OpenMP_CXX)

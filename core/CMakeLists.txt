lockstep_layer(core *.cpp)
target_link_libraries(lockstep_core PUBLIC fmt::fmt PRIVATE spdlog::spdlog xxHash::xxhash)

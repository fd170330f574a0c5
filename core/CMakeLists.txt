lockstep_layer(core)
target_link_libraries(lockstep_core PUBLIC fmt::fmt PRIVATE nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp)

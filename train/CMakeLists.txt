lockstep_layer(train *.cpp checkpoint/*.cpp generate/*.cpp plan/*.cpp profile/*.cpp)
target_link_libraries(lockstep_train PUBLIC lockstep_optim lockstep_models lockstep_data
                                     PRIVATE nlohmann_json::nlohmann_json yaml-cpp xxHash::xxhash)

lockstep_layer(experiment)
target_link_libraries(lockstep_experiment PUBLIC lockstep_optim lockstep_models lockstep_data
                                          PRIVATE nlohmann_json::nlohmann_json xxHash::xxhash)

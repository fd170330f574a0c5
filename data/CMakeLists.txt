lockstep_layer(data *.cpp)
target_link_libraries(lockstep_data PUBLIC lockstep_core Threads::Threads
                                    PRIVATE HDF5::HDF5 nlohmann_json::nlohmann_json)

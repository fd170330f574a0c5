add_executable(loader_speed loader_speed.cpp)
target_link_libraries(loader_speed PRIVATE lockstep_data lockstep_warnings HDF5::HDF5)

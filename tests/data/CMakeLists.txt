lockstep_test(data_test SOURCES *.cpp LIBRARIES lockstep_data HDF5::HDF5 nlohmann_json::nlohmann_json rapidcheck)
target_compile_definitions(data_test PRIVATE LOCKSTEP_DATA_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

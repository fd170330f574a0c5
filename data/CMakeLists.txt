lockstep_layer(data *.cpp)
target_link_libraries(lockstep_data PUBLIC lockstep_core Threads::Threads
                                    PRIVATE HDF5::HDF5 nlohmann_json::nlohmann_json xxHash::xxhash ZLIB::ZLIB)

# The program carries the script that it runs, and so stays one file.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS tokenizer_child.py)
file(READ tokenizer_child.py tokenizer_child)
configure_file(tokenizer_child.h.in generated/tokenizer_child.h @ONLY)
target_include_directories(lockstep_data PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

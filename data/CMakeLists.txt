lockstep_layer(data)
target_link_libraries(lockstep_data PUBLIC lockstep_core Threads::Threads
                                    PRIVATE HDF5::HDF5 nlohmann_json::nlohmann_json utf8proc::utf8proc
                                            xxHash::xxhash ZLIB::ZLIB)

# The program carries the Python that it runs, and so stays one file. Each module imports only earlier ones.
set(tokenizer_child "")
foreach(module chat_message chat_template chat_answer chat_check chat_rows tokenizer_child)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS tokenizer/${module}.py)
  file(READ tokenizer/${module}.py source)
  string(APPEND tokenizer_child "PythonModule{\"${module}\", R\"python(${source})python\"},\n")
endforeach()
configure_file(tokenizer/tokenizer_child.h.in generated/tokenizer_child.h @ONLY)
target_include_directories(lockstep_data PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

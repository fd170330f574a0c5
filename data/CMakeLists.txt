lockstep_layer(data)
target_link_libraries(lockstep_data PUBLIC lockstep_core Threads::Threads
                                    PRIVATE HDF5::HDF5 nlohmann_json::nlohmann_json utf8proc::utf8proc
                                            xxHash::xxhash ZLIB::ZLIB zstd::zstd)

# The program carries the Python that it runs, and so stays one file. This writes <SCRIPT.h>, in which
# `constant` holds the modules. Each imports only earlier ones, and the last is SCRIPT.
function(lockstep_embed_python constant folder)
  set(modules "")
  foreach(module ${ARGN})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/${module}.py)
    file(READ ${folder}/${module}.py source)
    string(APPEND modules "PythonModule{\"${module}\", R\"python(${source})python\"},\n")
  endforeach()
  list(GET ARGN -1 script)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/tokenizer/python_modules.h.in generated/${script}.h @ONLY)
endfunction()

lockstep_embed_python(kTokenizerChildModules tokenizer
                      text_encoder child_workers chat_message chat_template chat_answer chat_check chat_rows
                      preference_rows tokenizer_cache tokenizer_child)
lockstep_embed_python(kArrowChildModules readers child_replies arrow_child)
lockstep_embed_python(kImageChildModules readers child_replies image_child)
target_include_directories(lockstep_data PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

# Finds the functions by which source files add their kernels, or their rows of the op table, so that nobody keeps
# a list of them. Static objects that register themselves would be dropped from a static library.

# Writes a header that declares each `void add_..._SUFFIX(...) {` of the sources in its own namespace, and defines
# the macro LOCKSTEP_<NAME OF THE HEADER> as the list of their names.
function(lockstep_write_function_list header suffix sources)
  foreach(source ${sources})
    file(STRINGS ${source} lines REGEX "^(namespace lockstep.*|void add_[a-z0-9_]+_${suffix}\\(.*\\)) {$")
    foreach(line ${lines})
      if(line MATCHES "^(void ([a-z0-9_]+).*) {$")
        string(APPEND text "${namespace} ${CMAKE_MATCH_1}; }\n")
        string(APPEND names " ${CMAKE_MATCH_2},")
      else()
        set(namespace ${line})
      endif()
    endforeach()
  endforeach()
  get_filename_component(macro ${header} NAME_WE)
  string(TOUPPER ${macro} macro)
  file(CONFIGURE OUTPUT ${header} CONTENT "${text}#define LOCKSTEP_${macro}${names}\n")  # only if it differs
endfunction()

if(CMAKE_SCRIPT_MODE_FILE)
  lockstep_write_function_list(${HEADER} ${SUFFIX} "${SOURCES}")
  return()
endif()

# Lets the target include that header, for the sources that match the given patterns, and keeps it up to date.
function(lockstep_list_functions target name suffix)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  set(header ${CMAKE_CURRENT_BINARY_DIR}/generated/${name})
  lockstep_write_function_list(${header} ${suffix} "${sources}")  # for linters, which may run before a build
  add_custom_command(OUTPUT ${header} DEPENDS ${sources} VERBATIM
    COMMAND ${CMAKE_COMMAND} -DHEADER=${header} -DSUFFIX=${suffix} "-DSOURCES=${sources}" -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE})
  # As a source of the target, the header would wait for all the libraries that the target links.
  add_custom_target(${target}_list DEPENDS ${header})
  add_dependencies(${target} ${target}_list)
  target_include_directories(${target} SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
endfunction()

add_library(lockstep_warnings INTERFACE)
target_compile_options(lockstep_warnings INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Werror=switch;-Wno-missing-field-initializers;-Wno-unknown-pragmas>"
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${LOCKSTEP_WERROR}>>:-Werror>"
  # Messages name source lines from the top of the checkout.
  "$<$<COMPILE_LANGUAGE:CXX>:-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=>"
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition>"
  # GCC 12 reports overlaps inside std::string that do not exist.
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict>")

function(lockstep_folder_as_name source variable)
  get_filename_component(folder ${source} DIRECTORY)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${folder})
  string(MAKE_C_IDENTIFIER ${folder} name)
  set(${variable} ${name} PARENT_SCOPE)
endfunction()

# Makes each folder of a target's sources one translation unit.
function(lockstep_combine_by_folder target)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    lockstep_folder_as_name(${source} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
endfunction()

# Replaces the .cu files in a list by a file for each folder. CMake combines them itself only from 3.31.
function(lockstep_combine_cuda_by_folder variable)
  set(units "")
  foreach(source ${${variable}})
    get_source_file_property(is_apart ${source} SKIP_UNITY_BUILD_INCLUSION)
    if(is_apart OR NOT CMAKE_UNITY_BUILD)
      list(APPEND units ${source})
    else()
      lockstep_folder_as_name(${source} group)
      string(APPEND includes_${group} "#include \"${source}\"\n")
      list(APPEND groups ${group})
    endif()
  endforeach()
  list(REMOVE_DUPLICATES groups)
  foreach(group ${groups})
    file(CONFIGURE OUTPUT ${group}.cu CONTENT "${includes_${group}}")
    list(APPEND units ${CMAKE_CURRENT_BINARY_DIR}/${group}.cu)
  endforeach()
  set(${variable} ${units} PARENT_SCOPE)
endfunction()

# Builds the sources in and below the current folder, but for those whose paths match EXCEPT, as the library
# lockstep_<name>. The folder is visible as <lockstep/name/...> only to targets that link it. So an include
# against the order of the layers does not compile.
function(lockstep_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "EXCEPT" "")
  file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cpp)
  if(arg_EXCEPT)
    list(FILTER sources EXCLUDE REGEX ${arg_EXCEPT})
  endif()
  list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
  add_library(lockstep_${name} STATIC ${sources})
  lockstep_combine_by_folder(lockstep_${name})
  set(include_root ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${include_root}/lockstep)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${include_root}/lockstep/${name} SYMBOLIC)
  target_include_directories(lockstep_${name} PUBLIC ${include_root})
  target_link_libraries(lockstep_${name} PRIVATE lockstep_warnings)
endfunction()

# Keeps the sources that match the given patterns out of their target's combined translation unit.
function(lockstep_compile_apart)
  file(GLOB_RECURSE sources ${ARGN})
  set_source_files_properties(${sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

# For code in which no time is spent. It then compiles in two thirds of the time.
function(lockstep_optimise_lightly target)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endfunction()

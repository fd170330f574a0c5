# The public headers: lockstep.h, those that it names, and the few that they need. A target that links only
# lockstep_api sees just what an installed Lockstep offers.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS lockstep.h)
file(STRINGS lockstep.h headers REGEX "^#include <lockstep/")
list(TRANSFORM headers REPLACE "^#include <lockstep/([^>]+)>.*" "\\1")
list(APPEND headers core/base/dtype.h core/graph/kernel.h core/graph/sharding_rule.h core/graph/tensor_spec.h)

set(include_root ${PROJECT_BINARY_DIR}/include/api)
function(lockstep_public_header source folder)
  get_filename_component(name ${source} NAME)
  file(MAKE_DIRECTORY ${include_root}/${folder})
  file(CREATE_LINK ${source} ${include_root}/${folder}/${name} SYMBOLIC)
  install(FILES ${source} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/${folder})
endfunction()

lockstep_public_header(${CMAKE_CURRENT_SOURCE_DIR}/lockstep.h lockstep)
foreach(header ${headers})
  get_filename_component(layer ${header} DIRECTORY)
  lockstep_public_header(${PROJECT_SOURCE_DIR}/${header} lockstep/${layer})
endforeach()

add_library(lockstep_api INTERFACE)
target_include_directories(lockstep_api INTERFACE ${include_root})

# liblockstep.so, which is all layers in one, and what `cmake --install` puts in place for find_package(lockstep).
# A program that links it needs the headers of no other library.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(lockstep_library SHARED ${PROJECT_BINARY_DIR}/empty.cpp)
add_library(lockstep::lockstep ALIAS lockstep_library)
foreach(layer ${lockstep_layers} models)
  target_sources(lockstep_library PRIVATE $<TARGET_OBJECTS:lockstep_${layer}>)
endforeach()
target_link_libraries(lockstep_library PRIVATE lockstep_launch $<TARGET_NAME_IF_EXISTS:lockstep_cuda>)
target_include_directories(lockstep_library INTERFACE $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include/api>
                                                      $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(lockstep_library INTERFACE cxx_std_20)
# The API lasts, and the binary interface need not: programs are compiled again for a new release.
set_target_properties(lockstep_library PROPERTIES OUTPUT_NAME lockstep EXPORT_NAME lockstep
                      SOVERSION ${PROJECT_VERSION} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set_target_properties(lockstep lockstep_library PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep)
install(TARGETS lockstep)
install(TARGETS lockstep_library EXPORT lockstep)
install(EXPORT lockstep NAMESPACE lockstep:: FILE lockstep-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(lockstep-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/lockstep-config-version.cmake DESTINATION ${package_folder})

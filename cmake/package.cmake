# What an installation has besides the programs and headers, pip's wheel, and `cpack`'s .deb and tarball.
install(DIRECTORY examples DESTINATION ${CMAKE_INSTALL_DATADIR}/lockstep)
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(FILES README.md LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR})

# pip installs only this component, into the Python package's folder.
if(SKBUILD)
  set(in_wheel COMPONENT wheel)
  install(TARGETS lockstep ${in_wheel})
  install(DIRECTORY examples DESTINATION ${SKBUILD_DATA_DIR}/share/lockstep ${in_wheel})
  install(DIRECTORY docs DESTINATION ${SKBUILD_DATA_DIR}/share/doc/lockstep ${in_wheel})
endif()

# The scripts unpack cuDNN and NCCL into the build folder if the system lacks them, and that may be deleted.
set(private_libraries ${CMAKE_INSTALL_LIBDIR}/lockstep)
foreach(library ${cudnn_LIBRARY} ${nccl_LIBRARY})
  cmake_path(IS_PREFIX PROJECT_BINARY_DIR ${library} is_unpacked)
  if(is_unpacked)
    cmake_path(GET library PARENT_PATH folder)
    install(DIRECTORY ${folder}/ DESTINATION ${private_libraries} ${in_wheel} FILES_MATCHING PATTERN "*.so.*")
    set_target_properties(lockstep PROPERTIES INSTALL_RPATH $ORIGIN/../${private_libraries})
    set_target_properties(lockstep_library PROPERTIES INSTALL_RPATH $ORIGIN/lockstep)
  endif()
endforeach()

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The Lockstep developers")
set(CPACK_PACKAGE_VENDOR ${CPACK_PACKAGE_CONTACT})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DEPENDS openmpi-bin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)

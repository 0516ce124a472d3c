# What `cmake --install` and CPack lay out. A wheel's layout is in python/wheel.cmake.
set(CMAKE_INSTALL_DOCDIR share/doc/reprise CACHE PATH "Where the manual goes")
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# Every path is relative to the file that holds it, so an installed tree can be moved.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set_target_properties(infer PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
set_target_properties(reprise PROPERTIES VERSION ${PROJECT_VERSION})

install(TARGETS infer)
install(TARGETS reprise EXPORT Reprise INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/reprise TYPE INCLUDE)
install(FILES README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Reprise)
install(EXPORT Reprise NAMESPACE Reprise:: FILE RepriseConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(RepriseConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/RepriseConfigVersion.cmake DESTINATION ${package_folder})

configure_file(cmake/reprise.pc.in reprise.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/reprise.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_NAME reprise)
set(CPACK_PACKAGE_VENDOR "The Reprise project")
set(CPACK_PACKAGE_CONTACT ${CPACK_PACKAGE_VENDOR})
set(CPACK_PACKAGE_DESCRIPTION "The library libreprise with its C headers, and the command infer.")
set(CPACK_SYSTEM_NAME linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
include(CPack)

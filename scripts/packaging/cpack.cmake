# `cpack` makes a tarball of a static build, and a .deb of any other.
set(CPACK_PACKAGE_CONTACT "Lrec maintainers <maintainers@users.noreply.lrec.example>")
set(CPACK_PACKAGE_VENDOR "")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "low-overhead replacement for perf record")
set(CPACK_PACKAGE_FILE_NAME lrec-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_SOURCE_GENERATOR "")
if(LREC_STATIC)
	set(CPACK_GENERATOR TGZ)
else()
	set(CPACK_GENERATOR DEB)
endif()

# What finish.cmake needs to know. Only variables that begin with CPACK_ reach it.
set(LREC_NOTICES "" CACHE PATH "The notices of the libraries linked in, where dpkg has none")
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/finish.cmake)
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_LIST_DIR}/check.cmake)
set(CPACK_LREC_MAP ${PROJECT_BINARY_DIR}/lrec.map)
set(CPACK_LREC_NOTICES ${LREC_NOTICES})
set(CPACK_LREC_STATIC ${LREC_STATIC})
set(CPACK_LREC_UNIT_DIR ${LREC_UNIT_DIR})
foreach(folder BINDIR DOCDIR MANDIR)
	set(CPACK_LREC_${folder} ${CMAKE_INSTALL_${folder}})
endforeach()

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
	"lrec samples commands, running processes or the whole system through
perf_event_open. It takes the options of perf record and writes the same
perf.data, for less CPU and disk, and its files stay valid through a kill
or a full disk. It can also show, shrink and mend captures, and fail a CI
job when a command's event counts rise.

The package includes a systemd unit for continuous profiling, which it
neither enables nor starts.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# dpkg-shlibdeps cannot see the libraries that lrec loads with dlopen.
if(LREC_LIBDW)
	set(CPACK_DEBIAN_PACKAGE_DEPENDS libdw1)
endif()
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "liblzma5, libyaml-0-2")
if(LREC_LOADS_LIBPFM)
	string(APPEND CPACK_DEBIAN_PACKAGE_RECOMMENDS ", libpfm4")
endif()
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "bash-completion, libdebuginfod1, linux-perf, valgrind")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
foreach(script postinst prerm postrm)
	list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_LIST_DIR}/debian/${script})
endforeach()

include(CPack)

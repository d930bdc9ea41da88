# What `cmake --install` installs beside the program. Nothing here runs lrec, so it all works when
# cross-compiling.
set(LREC_UNIT_DIR lib/systemd/system CACHE STRING "Where the systemd unit is installed")

# In a page, @OPTIONS_NAME@ stands for docs/man/options/NAME.roff.
function(lrec_install_man_pages folder)
	string(TIMESTAMP DATE "%Y-%m-%d" UTC)
	file(GLOB lists CONFIGURE_DEPENDS ${folder}/options/*.roff)
	set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${lists})
	foreach(list ${lists})
		get_filename_component(name ${list} NAME_WE)
		file(READ ${list} text)
		string(STRIP "${text}" OPTIONS_${name})
	endforeach()
	file(GLOB pages CONFIGURE_DEPENDS ${folder}/*.1.in)
	foreach(page ${pages})
		get_filename_component(name ${page} NAME_WLE)
		configure_file(${page} man/${name} @ONLY)
		install(FILES ${CMAKE_CURRENT_BINARY_DIR}/man/${name}
			DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
	endforeach()
endfunction()

lrec_install_man_pages(${PROJECT_SOURCE_DIR}/docs/man)
install(FILES completion.bash RENAME lrec
	DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES ${PROJECT_SOURCE_DIR}/README.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION ${CMAKE_INSTALL_DOCDIR}
	PATTERN man EXCLUDE)

# `cmake --install --prefix` can still change the prefix, so paths are filled in only then.
install(FILES ../lrec.service DESTINATION ${LREC_UNIT_DIR})
install(CODE "include(\"${CMAKE_CURRENT_SOURCE_DIR}/paths.cmake\")
	lrec_point_unit(\"${LREC_UNIT_DIR}\" \"${CMAKE_INSTALL_BINDIR}\")")
if(LREC_PERF_LINK)
	install(CODE "lrec_link_perf(\"${CMAKE_INSTALL_LIBEXECDIR}/lrec\" \"${CMAKE_INSTALL_BINDIR}\")")
endif()

include(cpack.cmake)

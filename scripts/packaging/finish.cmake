# CPack runs this on the installed files, to add what only a package has.
set(here ${CMAKE_CURRENT_LIST_DIR})
include(${here}/paths.cmake)

function(run)
	execute_process(COMMAND ${ARGV} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

set(root ${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX})
set(doc ${root}/${CPACK_LREC_DOCDIR})
file(COPY ${here}/debian/copyright DESTINATION ${doc})

if(CPACK_GENERATOR STREQUAL "DEB")
	set(prefix ${CPACK_PACKAGING_INSTALL_PREFIX})
	file(COPY ${here}/debian/changelog DESTINATION ${doc})
	file(GLOB pages ${root}/${CPACK_LREC_MANDIR}/man1/*.1)
	run(gzip -9n ${doc}/changelog ${pages})
else()
	set(prefix /usr/local)
	if(CPACK_LREC_NOTICES)
		file(COPY ${CPACK_LREC_NOTICES}/ DESTINATION ${doc}/notices)
	else()
		run(${here}/notices ${CPACK_LREC_MAP} ${doc}/notices)
	endif()
endif()

lrec_set_exec_start(${root}/${CPACK_LREC_UNIT_DIR}/lrec.service ${prefix}/${CPACK_LREC_BINDIR}/lrec)
run(chmod -R u=rwX,go=rX ${CPACK_TEMPORARY_DIRECTORY})

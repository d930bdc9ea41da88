# The steps of an installation that need its final prefix.

# `folder` is absolute, or relative to the prefix.
function(lrec_in_prefix result folder)
	if(NOT IS_ABSOLUTE "${folder}")
		get_filename_component(folder "${CMAKE_INSTALL_PREFIX}/${folder}" ABSOLUTE)
	endif()
	set(${result} "${folder}" PARENT_SCOPE)
endfunction()

function(lrec_set_exec_start unit program)
	string(REPLACE "%" "%%" program "${program}")
	if(program MATCHES " ")
		set(program "\"${program}\"")
	endif()
	file(READ "${unit}" text)
	string(REGEX REPLACE "\nExecStart=[^\n]* --output=" "\nExecStart=${program} --output="
		text "${text}")
	file(WRITE "${unit}" "${text}")
endfunction()

function(lrec_point_unit unit_folder bin_folder)
	lrec_in_prefix(units "${unit_folder}")
	lrec_in_prefix(bin "${bin_folder}")
	lrec_set_exec_start("$ENV{DESTDIR}${units}/lrec.service" "${bin}/lrec")
endfunction()

# The link's folder is on nobody's PATH, so it hides the real perf only from those who put it there.
function(lrec_link_perf link_folder bin_folder)
	lrec_in_prefix(folder "${link_folder}")
	lrec_in_prefix(bin "${bin_folder}")
	set(link "$ENV{DESTDIR}${folder}/perf")
	if(EXISTS "${link}" AND NOT IS_SYMLINK "${link}")
		message(FATAL_ERROR "${link} is a file already, and lrec replaces no perf")
	endif()
	message(STATUS "Installing: ${link}")
	file(RELATIVE_PATH target "${folder}" "${bin}/lrec")
	file(MAKE_DIRECTORY "$ENV{DESTDIR}${folder}")
	file(CREATE_LINK "${target}" "${link}" SYMBOLIC)
	set(CMAKE_INSTALL_MANIFEST_FILES ${CMAKE_INSTALL_MANIFEST_FILES} "${folder}/perf" PARENT_SCOPE)
endfunction()

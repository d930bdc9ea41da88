# Declares folders that may include those of all earlier levels, and not each other.
set(below lrec_writer)
macro(lrec_level)
	set(level)
	foreach(folder ${ARGN})
		lrec_folder(recorder/${folder} ${below})
		list(APPEND level ${LREC_FOLDER})
	endforeach()
	set(below ${level})
endmacro()

lrec_level(host)
lrec_level(events tasks images)
lrec_level(counters sideband stacks)
lrec_level(output profile)
lrec_level(engine)
lrec_level(cli)
lrec_level(options)
file(GLOB commands RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS commands/*)
lrec_level(${commands})

# Each line below goes with the last include that needs it.
target_include_directories(lrec_images PUBLIC ${PROJECT_BINARY_DIR}/include/tasks)

# All of lrec but main(), for the program and the tests.
add_library(lrec_recorder INTERFACE)
target_link_libraries(lrec_recorder INTERFACE ${below})

lrec_require(CAP libcap)
target_link_libraries(lrec_host PUBLIC PkgConfig::CAP ${CMAKE_DL_LIBS} m)
lrec_require(URING liburing)
target_link_libraries(lrec_counters PRIVATE PkgConfig::URING)
include(events/pfm.cmake)
include(stacks/libdw.cmake)
include(profile/profile.cmake)

add_executable(lrec main.c)
target_link_libraries(lrec PRIVATE lrec_recorder)
if(LREC_STATIC AND NOT CMAKE_EXE_LINKER_FLAGS MATCHES "-static-pie")
	target_link_options(lrec PRIVATE -static)
endif()
if(LREC_STATIC AND LREC_WERROR)
	# The linker's warning is the only sign of a call that needs NSS, such as getpwnam().
	target_link_options(lrec PRIVATE LINKER:--fatal-warnings)
endif()
# The tarball carries the notice of each library that this shows to be linked in.
target_link_options(lrec PRIVATE LINKER:-Map=${PROJECT_BINARY_DIR}/lrec.map)
set_target_properties(lrec PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS lrec RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})

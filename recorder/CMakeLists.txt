lrec_require(CAP libcap)
lrec_require(JANSSON jansson)

lrec_layer(recorder)
include(events/pfm.cmake)
include(stacks/libdw.cmake)
include(profile/profile.cmake)
target_compile_definitions(lrec_recorder PUBLIC LREC_VERSION="${PROJECT_VERSION}")
target_link_libraries(lrec_recorder PUBLIC lrec_writer PkgConfig::CAP PkgConfig::JANSSON m)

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

# libdw is loaded only when a stack is unwound, so that other recordings do not pay for it. A static
# program cannot load a library, and links it instead. So does a sanitized one: LeakSanitizer can
# crash on the thread-local storage of a library that was loaded late.
pkg_check_modules(DW REQUIRED IMPORTED_TARGET libdw)
if(LREC_SANITIZE OR CMAKE_EXE_LINKER_FLAGS MATCHES "(^| )-static(-pie)?( |$)")
	target_compile_definitions(lrec_recorder PRIVATE LREC_LINK_LIBDW)
	target_link_libraries(lrec_recorder PUBLIC PkgConfig::DW)
else()
	target_include_directories(lrec_recorder SYSTEM PUBLIC ${DW_INCLUDE_DIRS})
	target_link_libraries(lrec_recorder PUBLIC ${CMAKE_DL_LIBS})
endif()

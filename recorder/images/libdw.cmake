# libdw is loaded only for unwinding and source lines, so that other runs do not pay for it. A static
# program cannot load a library, and links it instead. So does a sanitized one: LeakSanitizer can
# crash on the thread-local storage of a library that was loaded late.
# Its headers are needed even when it is left out, since they define DWARF's constants.
lrec_require(DW libdw)
target_include_directories(lrec_images SYSTEM PUBLIC ${DW_INCLUDE_DIRS})
if(NOT LREC_LIBDW)
	message(STATUS "Without libdw: lrec will neither unwind stacks nor read source lines")
elseif(LREC_SANITIZE OR LREC_STATIC)
	target_compile_definitions(lrec_images PUBLIC LREC_HAVE_LIBDW LREC_LINK_LIBDW)
	target_link_libraries(lrec_images PUBLIC PkgConfig::DW)
else()
	target_compile_definitions(lrec_images PUBLIC LREC_HAVE_LIBDW)
endif()

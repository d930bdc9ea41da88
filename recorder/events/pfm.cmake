# libpfm4 supplies the CPU vendors' event names. It is loaded only when such a name is used, so the
# build needs no more than its header, and lrec runs without it.
option(LREC_LIBPFM "Take vendor event names from libpfm4, if its header is found" ON)
find_path(LIBPFM_INCLUDE_DIR perfmon/pfmlib_perf_event.h)
if(LREC_LIBPFM AND LIBPFM_INCLUDE_DIR)
	target_compile_definitions(lrec_recorder PUBLIC LREC_HAVE_LIBPFM)
	target_include_directories(lrec_recorder SYSTEM PRIVATE ${LIBPFM_INCLUDE_DIR})
	target_link_libraries(lrec_recorder PUBLIC ${CMAKE_DL_LIBS})
endif()

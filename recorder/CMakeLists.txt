pkg_check_modules(CAP REQUIRED IMPORTED_TARGET libcap)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)

lrec_layer(recorder)
include(events/pfm.cmake)
include(stacks/libdw.cmake)
include(profile/profile.cmake)
target_compile_definitions(lrec_recorder PUBLIC LREC_VERSION="${PROJECT_VERSION}")
target_link_libraries(lrec_recorder PUBLIC lrec_writer PkgConfig::CAP PkgConfig::JANSSON m)

add_executable(lrec main.c)
target_link_libraries(lrec PRIVATE lrec_recorder)
set_target_properties(lrec PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# libiberty is a static library, and only its demanglers are linked.
include(CheckCSourceCompiles)
set(CMAKE_REQUIRED_LIBRARIES iberty)
check_c_source_compiles("
	#define HAVE_DECL_BASENAME 1
	#include <libiberty/demangle.h>
	int main(void) { return rust_demangle_callback(\"\", DMGL_RET_DROP, 0, 0); }"
	LIBIBERTY_LINKS)
unset(CMAKE_REQUIRED_LIBRARIES)
if(LREC_DEMANGLE AND LIBIBERTY_LINKS)
	target_compile_definitions(lrec_profile PUBLIC LREC_HAVE_LIBIBERTY)
	target_link_libraries(lrec_profile PUBLIC iberty)
else()
	message(STATUS "Without libiberty: lrec profile will show C++ and Rust names mangled")
endif()

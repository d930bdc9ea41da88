# Workloads are what gets recorded, so they are the same in every build: never instrumented.
foreach(property COMPILE_OPTIONS LINK_OPTIONS)
	get_directory_property(options ${property})
	list(FILTER options EXCLUDE REGEX "sanitize|coverage|profile-update")
	set_directory_properties(PROPERTIES ${property} "${options}")
endforeach()
add_compile_options(-O2 -g -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer
	-fno-optimize-sibling-calls)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
add_custom_target(workloads)

# Builds `file` from `source`: a shared library if it is named lib*, otherwise a program. The
# target is workload_${file}. Further arguments are compiler flags.
function(lrec_workload file source)
	if(file MATCHES "^lib")
		add_library(workload_${file} SHARED ${source})
	else()
		add_executable(workload_${file} ${source})
	endif()
	set_target_properties(workload_${file} PROPERTIES OUTPUT_NAME ${file} PREFIX "")
	target_compile_options(workload_${file} PRIVATE ${ARGN})
	target_link_libraries(workload_${file} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
	add_dependencies(workloads workload_${file})
endfunction()

file(GLOB sources CONFIGURE_DEPENDS *.c)
foreach(source ${sources})
	get_filename_component(name ${source} NAME_WE)
	lrec_workload(${name} ${source})
endforeach()

# A NAME.cmake beside the source changes its target, or adds variants.
file(GLOB extras CONFIGURE_DEPENDS *.cmake)
foreach(extra ${extras})
	include(${extra})
endforeach()

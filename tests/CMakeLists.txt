pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Each unit/test_NAME.c is a cmocka program. The other files there are helpers that any may use.
file(GLOB units CONFIGURE_DEPENDS unit/test_*.c)
file(GLOB helpers CONFIGURE_DEPENDS unit/*.c)
list(REMOVE_ITEM helpers ${units})
add_library(unit_helpers STATIC ${helpers})
target_link_libraries(unit_helpers PUBLIC lrec_recorder PkgConfig::CMOCKA)
foreach(source ${units})
	get_filename_component(name ${source} NAME_WE)
	add_executable(${name} ${source})
	target_link_libraries(${name} PRIVATE unit_helpers)
	set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY unit)
	add_test(NAME ${name} COMMAND ${name})
endforeach()
target_compile_definitions(test_compatibility PRIVATE SOURCE_ROOT="${PROJECT_SOURCE_DIR}")

add_subdirectory(workloads)
add_subdirectory(fuzz)

# Each bench/bench_NAME.c is a program that a row of scripts/bench runs.
file(GLOB benches CONFIGURE_DEPENDS bench/bench_*.c)
foreach(source ${benches})
	get_filename_component(name ${source} NAME_WE)
	add_executable(${name} ${source})
	target_link_libraries(${name} PRIVATE lrec_recorder)
	set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY bench)
endforeach()
target_link_options(bench_replay PRIVATE
	LINKER:--wrap=counters_rings,--wrap=run_capture,--wrap=unwind_ahead_join
	LINKER:--wrap=unwind_ahead_start)

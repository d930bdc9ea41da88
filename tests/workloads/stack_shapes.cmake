set(no_pointers -fomit-frame-pointer -momit-leaf-frame-pointer)
set(no_eh_frame -fno-asynchronous-unwind-tables -fno-unwind-tables)
target_compile_options(workload_stack_shapes PRIVATE ${no_pointers})
target_compile_options(workload_libstack_plugin PRIVATE ${no_pointers})
target_compile_options(workload_stack_server PRIVATE ${no_pointers})
lrec_workload(libstack_plugin_large libstack_plugin.c ${no_pointers} -DLARGE)
lrec_workload(libstack_plugin_compressed libstack_plugin.c ${no_pointers} ${no_eh_frame})
target_link_options(workload_libstack_plugin_compressed PRIVATE -gz)

lrec_workload(stack_shapes_debug_frame stack_shapes.c ${no_pointers} ${no_eh_frame})
lrec_workload(stack_shapes_no_cfi stack_shapes.c ${no_eh_frame} -g0)
lrec_workload(stack_shapes_no_clue stack_shapes.c ${no_pointers} ${no_eh_frame} -g0)
lrec_workload(stack_shapes_stripped stack_shapes.c ${no_pointers})
target_link_options(workload_stack_shapes_stripped PRIVATE -s)

# Not every distribution installs a static C library.
execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libc.a OUTPUT_VARIABLE static_libc
	OUTPUT_STRIP_TRAILING_WHITESPACE)
if(IS_ABSOLUTE "${static_libc}")
	lrec_workload(stack_shapes_static stack_shapes.c ${no_pointers} -DSTATIC)
	target_link_options(workload_stack_shapes_static PRIVATE -static)
endif()

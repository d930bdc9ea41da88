# LeakSanitizer excuses what the dynamic loader allocates, if it sees the loader as the caller.
target_compile_options(workload_libfail PRIVATE -foptimize-sibling-calls)

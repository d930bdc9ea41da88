# A breakpoint needs an address that is known before the program starts.
target_link_options(workload_watched PRIVATE -no-pie)

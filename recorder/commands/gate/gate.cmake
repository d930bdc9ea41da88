# libyaml is loaded only for --suite, so the build takes no more than its header. A static program
# links it instead.
lrec_require(YAML yaml-0.1)
if(LREC_STATIC)
	target_link_libraries(lrec_gate_command PRIVATE PkgConfig::YAML)
else()
	target_include_directories(lrec_gate_command SYSTEM PRIVATE ${YAML_INCLUDE_DIRS})
endif()

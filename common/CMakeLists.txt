pkg_check_modules(URING REQUIRED IMPORTED_TARGET liburing)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)
pkg_check_modules(ELF REQUIRED IMPORTED_TARGET libelf)

lrec_layer(common)
target_link_libraries(lrec_common
	PUBLIC Threads::Threads PkgConfig::ELF PkgConfig::ZSTD
	PRIVATE PkgConfig::URING)

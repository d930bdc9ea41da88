lrec_require(URING liburing)
lrec_require(ZSTD libzstd)
lrec_require(ELF libelf)

lrec_layer(common)
target_link_libraries(lrec_common
	PUBLIC Threads::Threads PkgConfig::ELF PkgConfig::ZSTD
	PRIVATE PkgConfig::URING)

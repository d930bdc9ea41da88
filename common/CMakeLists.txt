lrec_require(URING liburing)
lrec_require(ZSTD libzstd)
lrec_require(ELF libelf)
lrec_require(JANSSON jansson)
lrec_require(ZLIB zlib) # libelf needs it too, so it costs a recording nothing

lrec_folder(common)
target_link_libraries(lrec_common
	PUBLIC Threads::Threads PkgConfig::ELF PkgConfig::ZSTD PkgConfig::JANSSON PkgConfig::ZLIB
	PRIVATE PkgConfig::URING)

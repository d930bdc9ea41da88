#include "recorder/images/libdw.h"

struct libdw libdw;

int libdw_load(struct error *err UNUSED)
{
	if (libdw.dwarf_next_cfi)
		return 0;
	elf_version(EV_CURRENT);
#if defined(LREC_LINK_LIBDW)
	return LIBRARY_LINK(libdw, LIBDW_FUNCTIONS);
#elif defined(LREC_HAVE_LIBDW)
	static const struct library library = { "libdw.so.1", "reading DWARF needs libdw",
						"libdw1" };

	return LIBRARY_LOAD(libdw, LIBDW_FUNCTIONS, &library, err);
#else
	int rc = error_plain(err, ENOSYS,
			     "reading DWARF needs libdw, which this lrec was built without");

	error_hint(err, "build it with -DLREC_LIBDW=ON; or record with --call-graph fp, or with "
			"--call-graph dwarf for perf to unwind");
	return rc;
#endif
}

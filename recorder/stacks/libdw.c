#include "recorder/stacks/libdw.h"

struct libdw libdw;

#if !defined(LREC_HAVE_LIBDW)

static int load(struct error *err)
{
	int rc = error_plain(err, ENOSYS,
			     "unwinding needs libdw, which this lrec was built without");

	error_hint(err, "build it with -DLREC_LIBDW=ON; or record with --call-graph fp, or with "
			"--call-graph dwarf for perf to unwind");
	return rc;
}

#elif defined(LREC_LINK_LIBDW)

#define LINKED(name) name,

static int load(struct error *err UNUSED)
{
	libdw = (struct libdw){ LIBDW_FUNCTIONS(LINKED) };
	return 0;
}

#else
#include <dlfcn.h>

#define LIBRARY "libdw.so.1"
#define LOOK_UP(name)                       \
	found.name = dlsym(library, #name); \
	whole = whole && found.name;

static int load(struct error *err)
{
	void *library = dlopen(LIBRARY, RTLD_LAZY | RTLD_LOCAL);
	struct libdw found;
	bool whole = true;

	if (!library) {
		int rc = error_plain(err, ENOSYS, "unwinding needs libdw: %s", dlerror());

		error_hint(err, "install it, as with: sudo apt install libdw1");
		return rc;
	}
	LIBDW_FUNCTIONS(LOOK_UP)
	if (!whole)
		return error_plain(err, ENOSYS, LIBRARY " lacks the functions that read CFI");
	libdw = found;
	return 0;
}

#endif

int libdw_load(struct error *err)
{
	if (libdw.dwarf_end)
		return 0;
	elf_version(EV_CURRENT);
	return load(err);
}

#include "recorder/host/library.h"

/* A static program cannot load a library. */
#ifndef LREC_STATIC
#include <dlfcn.h>

int library_load(const struct library *library, const char *const *names, void *table,
		 struct error *err)
{
	void *handle = dlopen(library->file, RTLD_LAZY | RTLD_LOCAL);
	void **functions = table;

	if (!handle) {
		int rc = error_plain(err, ENOSYS, "%s: %s", library->need, dlerror());

		error_hint(err, "install it, as with: sudo apt install %s", library->package);
		return rc;
	}
	for (size_t i = 0; names[i]; i++)
		if (!dlsym(handle, names[i]))
			return error_plain(err, ENOSYS, "%s, and this %s lacks %s", library->need,
					   library->file, names[i]);
	for (size_t i = 0; names[i]; i++)
		functions[i] = dlsym(handle, names[i]);
	return 0;
}
#endif

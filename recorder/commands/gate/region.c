#include "recorder/commands/gate/region.h"

#include <string.h>

bool region_is_function(const char *wanted, const char *name)
{
	size_t length = strlen(wanted);

	/* After it may come C++'s parameters, or a library's version. */
	return !strncmp(name, wanted, length) &&
	       (!name[length] || name[length] == '(' || !strncmp(name + length, "@@", 2));
}

int region_note_function(char **found, const char *name, struct error *err)
{
	if (!*found && !(*found = strdup(name)))
		return error_no_memory(err);
	if (!strcmp(*found, name))
		return 0;

	int rc = error_plain(err, EINVAL, "--region matches both %s and %s", *found, name);

	error_hint(err, "name one in full");
	return rc;
}

int region_refuse_unentered(const char *function, struct error *err)
{
	int rc;

	if (function) {
		rc = error_plain(err, ENODATA, "the region %s was never entered", function);
		error_hint(err, "name it as lrec profile does, as in module::function. It needs a "
				"symbol, and must not be inlined or cloned: mark it "
				"__attribute__((noipa)) or #[inline(never)]");
	} else {
		rc = error_plain(err, ENODATA, "the region was never entered");
		error_hint(err, "with --markers, the command must open the file that $LREC_BEGIN "
				"names, and later that of $LREC_END");
	}
	return rc;
}

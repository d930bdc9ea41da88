#include "recorder/commands/gate/scratch.h"

#include <dirent.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define TEMPLATE "/lrec-gate-XXXXXX"

int scratch_make(struct scratch *scratch, struct error *err)
{
	const char *given = getenv("TMPDIR"), *parent = given && *given ? given : "/tmp";
	AUTO_FREE char *path = malloc(PATH_MAX + sizeof(TEMPLATE));

	if (!path)
		return error_no_memory(err);
	if (realpath(parent, path)) {
		memcpy(path + strlen(path), TEMPLATE, sizeof(TEMPLATE));
		if (mkdtemp(path)) {
			scratch->path = TAKE(path);
			return 0;
		}
	}

	int rc = error_set(err, errno, "cannot make a temporary folder in %s", parent);

	error_hint(err, "set TMPDIR to a folder that you may write to");
	return rc;
}

struct scratch_path scratch_file(const struct scratch *scratch, const char *format, ...)
{
	struct scratch_path path;
	char name[NAME_MAX + 1];
	va_list args;

	va_start(args, format);
	(void)vsnprintf(name, sizeof(name), format, args);
	va_end(args);
	if (snprintf(path.text, sizeof(path.text), "%s/%s", scratch->path, name) >= PATH_MAX)
		path.text[0] = '\0'; /* which names nothing */
	return path;
}

void scratch_done(struct scratch *scratch)
{
	DIR *folder = scratch->path ? opendir(scratch->path) : NULL;

	for (const struct dirent *entry; folder && (entry = readdir(folder));)
		unlinkat(dirfd(folder), entry->d_name, 0);
	if (folder)
		closedir(folder);
	if (scratch->path)
		rmdir(scratch->path);
	free(TAKE(scratch->path));
}

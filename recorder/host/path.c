#include "recorder/host/path.h"

#include <paths.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

const char *path_folders(void)
{
	return getenv("PATH") ?: _PATH_DEFPATH;
}

bool path_next_program(const char **folders, const char *name, char ret[static PATH_MAX])
{
	while (*folders) {
		const char *folder = *folders;
		int length = (int)strcspn(folder, ":");
		struct stat status;

		*folders = folder[length] ? folder + length + 1 : NULL;
		if (snprintf(ret, PATH_MAX, "%.*s/%s", MAX(length, 1), length ? folder : ".",
			     name) < PATH_MAX &&
		    stat(ret, &status) == 0 && S_ISREG(status.st_mode) && access(ret, X_OK) == 0)
			return true;
	}
	return false;
}

bool path_has_program(const char *name)
{
	const char *folders = path_folders();
	char path[PATH_MAX];

	return path_next_program(&folders, name, path);
}

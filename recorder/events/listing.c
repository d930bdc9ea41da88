#include "recorder/events/listing.h"

#include <dirent.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/buf.h"
#include "common/shortage.h"

static int compare_names(const void *a, const void *b)
{
	return strverscmp(*(char *const *)a, *(char *const *)b);
}

static int add_names(struct listing *listing, DIR *folder)
{
	for (const struct dirent *entry; (entry = readdir(folder));) {
		if (entry->d_name[0] == '.')
			continue;
		TRY(ARRAY_RESERVE(listing->names, listing->capacity, listing->count + 1));
		listing->names[listing->count] = strdup(entry->d_name);
		if (!listing->names[listing->count++])
			return shortage_note(-ENOMEM);
	}
	if (listing->count)
		qsort((void *)listing->names, listing->count, sizeof(char *), compare_names);
	return 0;
}

int listing_read(struct listing *listing, const char *path_format, ...)
{
	char path[PATH_MAX];
	va_list args;

	va_start(args, path_format);
	int length = vsnprintf(path, sizeof(path), path_format, args);
	va_end(args);
	if (length >= (int)sizeof(path))
		return -ENAMETOOLONG;

	DIR *folder = opendir(path);

	if (!folder)
		return shortage_note(-errno);

	int rc = add_names(listing, folder);

	closedir(folder);
	return rc;
}

void listing_done(struct listing *listing)
{
	for (size_t i = 0; i < listing->count; i++)
		free(listing->names[i]);
	free((void *)listing->names);
	*listing = (struct listing){ 0 };
}

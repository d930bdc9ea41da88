#include "unit.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/hashmap.h"

void assert_contains(const char *text, const char *part)
{
	if (!strstr(text, part))
		fail_msg("'%s' does not contain '%s'", text, part);
}

uint64_t random_below(uint64_t *seed, uint64_t bound)
{
	*seed += 0x9e3779b97f4a7c15;
	return hash_mix(*seed) % bound;
}

static char scratch[PATH_MAX];

static int remove_entry(const char *path, const struct stat *status __attribute__((unused)),
			int kind __attribute__((unused)), struct FTW *walk __attribute__((unused)))
{
	return remove(path);
}

static void remove_scratch(void)
{
	nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_folder(void)
{
	if (!scratch[0]) {
		const char *base = getenv("TMPDIR");

		snprintf(scratch, sizeof(scratch), "%s/lrec-unit-XXXXXX", base ? base : "/tmp");
		assert_non_null(mkdtemp(scratch));
		atexit(remove_scratch);
	}
	return scratch;
}

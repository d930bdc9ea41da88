#include "recorder/sideband/sideband_options.h"

#include <string.h>

/* Parses a comma-separated list of `names` into the union of their `bits`. */
static int parse_list(const char *text, const char *const *names, const unsigned *bits,
		      size_t count, unsigned *ret, struct error *err)
{
	AUTO_FREE char *copy = strdup(text);
	char *rest = copy;
	unsigned chosen = 0;

	if (!copy)
		return error_no_memory(err);
	while (rest) {
		int index = option_pick(strsep(&rest, ","), names, count, err);

		TRY(index);
		chosen |= bits[index];
	}
	*ret = chosen;
	return 0;
}

static int parse_kinds(void *field, const struct option_use *use, struct error *err)
{
	static const char *const names[] = { "mmap", "comm", "task", "all", "none" };
	static const unsigned bits[] = { SIDEBAND_MMAP, SIDEBAND_COMM, SIDEBAND_TASK, SIDEBAND_ALL,
					 0 };
	unsigned kinds = 0;

	if (!use->negated)
		TRY(parse_list(use->text, names, bits, ARRAY_SIZE(names), &kinds, err));
	*(unsigned *)field = SIDEBAND_ALL & ~kinds;
	return 0;
}

#define FIELD(member) offsetof(struct sideband_options, member)

static const struct option_spec specs[] = {
	{ 0, "sideband", "LIST", parse_kinds, FIELD(kinds_left_out),
	  "write only these of mmap, comm and task; --no-sideband writes none", OPTION_NEGATABLE },
};

const struct option_group sideband_option_group = { "Names and symbols", specs, ARRAY_SIZE(specs) };

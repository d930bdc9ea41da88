/* recorder/commands/gate/suite.h: the file of --suite, as the options of each of its benchmarks.
 * Those come from the file's defaults, then the command line, then the benchmark's own keys. */
#pragma once
#include "recorder/commands/gate/options.h"
#include "recorder/commands/gate/yaml_file.h"

struct suite_entry {
	struct gate_options options;
	const struct yaml_item *place;
};

/* A zeroed one is empty. */
struct suite {
	struct yaml_file file;
	struct suite_entry *entries;
	size_t count;
	void **owned; /* what the options borrow, besides the file and argv */
	size_t owned_count, owned_capacity;
};

/* `argv` is the gate's, which has been checked. A mistake in any benchmark refuses the file. */
int suite_load(struct suite *suite, const char *path, int argc, char **argv, struct error *err);
void suite_done(struct suite *suite);

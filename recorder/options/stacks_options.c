#include "recorder/options/groups.h"
#include "recorder/stacks/stacks.h"

static const struct option_spec specs[] = {
	{ 0, "no-trim", NULL, option_flag, offsetof(struct stacks_options, no_trim),
	  "with --call-graph dwarf, write each stack's padding too, as perf does" },
};

const struct option_group stacks_option_group = { "Stacks", specs, ARRAY_SIZE(specs) };

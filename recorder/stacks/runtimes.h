/* recorder/stacks/runtimes.h: the language runtimes that need a flag to be profiled well. */
#pragma once
#include "recorder/tasks/mappings.h"

struct runtime {
	const char *name;
	const char *for_names;  /* makes it list its code in /tmp/perf-PID.map */
	const char *for_stacks; /* makes the code that it generates keep frame pointers, or NULL */
	bool interprets;        /* it generates code only when given `for_names` */
};

extern const struct runtime runtime_java, runtime_node, runtime_python;

/* By the name of its program or its library, or NULL. Python counts from 3.12, which brought the
 * flag. */
const struct runtime *runtime_of_file(const char *path);

/* The first that a process has mapped, or NULL. This looks at every mapping. */
const struct runtime *runtime_of_space(const struct space *space);

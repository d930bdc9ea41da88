/* recorder/commands/gate/function_finder.h: where a function lies in a running process. */
#pragma once
#include <sys/types.h>

#include "common/error.h"
#include "common/hashmap.h"

#define FUNCTION_COPIES_MOST 4 /* as many as there are debug registers */

/* Set `wanted`, and zero the rest. Each image is read once. */
struct function_finder {
	const char *wanted;
	char *found; /* its name in full */
	struct hashmap images;
};

struct function_places {
	uint64_t entries[FUNCTION_COPIES_MOST];
	size_t count;
	uint64_t loader; /* the function that the dynamic loader calls when it has mapped more, or 0
			  */
};

int function_find(struct function_finder *finder, pid_t tid, struct function_places *ret,
		  struct error *err);
void function_finder_done(struct function_finder *finder);

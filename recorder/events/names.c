#include "recorder/events/names.h"

#include <stdio.h>
#include <string.h>

/* A row's index is the kernel's number. Its first spelling is the usual one. */
typedef const char *const spellings[4];

static spellings hardware[] = {
	{ "cycles", "cpu-cycles" },
	{ "instructions" },
	{ "cache-references" },
	{ "cache-misses" },
	{ "branches", "branch-instructions" },
	{ "branch-misses" },
	{ "bus-cycles" },
	{ "stalled-cycles-frontend", "idle-cycles-frontend" },
	{ "stalled-cycles-backend", "idle-cycles-backend" },
	{ "ref-cycles" },
};

static spellings software[] = {
	{ "cpu-clock" },
	{ "task-clock" },
	{ "page-faults", "faults" },
	{ "context-switches", "cs" },
	{ "cpu-migrations", "migrations" },
	{ "minor-faults" },
	{ "major-faults" },
	{ "alignment-faults" },
	{ "emulation-faults" },
	{ "dummy" },
	{ "bpf-output" },
	{ "cgroup-switches" },
};

static const struct {
	spellings *rows;
	size_t count;
} plain[] = {
	[PERF_TYPE_HARDWARE] = { hardware, ARRAY_SIZE(hardware) },
	[PERF_TYPE_SOFTWARE] = { software, ARRAY_SIZE(software) },
};

static spellings caches[] = {
	{ "L1-dcache", "l1-d", "l1d", "L1-data" },
	{ "L1-icache", "l1-i", "l1i", "L1-instruction" },
	{ "LLC", "L2" },
	{ "dTLB", "d-tlb", "Data-TLB" },
	{ "iTLB", "i-tlb", "Instruction-TLB" },
	{ "branch", "bpu", "btb", "bpc" },
	{ "node" },
};

static spellings operations[] = {
	{ "load", "loads", "read" },
	{ "store", "stores", "write" },
	{ "prefetch", "prefetches", "speculative-read", "speculative-load" },
};

static spellings results[] = {
	{ "refs", "Reference", "ops", "access" },
	{ "misses", "miss" },
};

static bool cache_can(int cache, int operation)
{
	if (cache == PERF_COUNT_HW_CACHE_L1I)
		return operation != PERF_COUNT_HW_CACHE_OP_WRITE;
	if (cache == PERF_COUNT_HW_CACHE_ITLB || cache == PERF_COUNT_HW_CACHE_BPU)
		return operation == PERF_COUNT_HW_CACHE_OP_READ;
	return true;
}

static struct event_code cache_code(int cache, int operation, int result)
{
	return (struct event_code){ PERF_TYPE_HW_CACHE,
				    (uint64_t)(cache | operation << 8 | result << 16) };
}

static bool take_spelling(const char **text, const char *spelling)
{
	size_t length = strlen(spelling);

	if (strncasecmp(*text, spelling, length) != 0 ||
	    ((*text)[length] && (*text)[length] != '-'))
		return false;
	*text += length;
	return true;
}

/* Takes a whole word off the front of *text, and returns its row, or -1. */
static int take_word(const char **text, spellings *rows, size_t count)
{
	for (size_t row = 0; row < count; row++)
		for (size_t i = 0; i < ARRAY_SIZE(rows[row]) && rows[row][i]; i++)
			if (take_spelling(text, rows[row][i]))
				return (int)row;
	return -1;
}

static int find_cache(const char *name, struct event_code *ret, struct error *err)
{
	const char *at = name;
	int cache = take_spelling(&at, "branches") ? PERF_COUNT_HW_CACHE_BPU
						   : take_word(&at, caches, ARRAY_SIZE(caches));
	int operation = -1, result = -1;

	if (cache < 0)
		return 0;
	while (*at++) {
		if (operation < 0) {
			operation = take_word(&at, operations, ARRAY_SIZE(operations));
			if (operation >= 0)
				continue;
		}
		if (result >= 0)
			return 0;
		result = take_word(&at, results, ARRAY_SIZE(results));
		if (result < 0)
			return 0;
	}
	operation = MAX(operation, 0);
	if (!cache_can(cache, operation))
		return error_usage(err, "'%s' is no event: %s has no %s", name, caches[cache][0],
				   operations[operation][1]);
	*ret = cache_code(cache, operation, MAX(result, 0));
	return 1;
}

int names_find(const char *name, struct event_code *ret, struct error *err)
{
	for (uint32_t type = 0; type < ARRAY_SIZE(plain); type++) {
		const char *at = name;
		int row = take_word(&at, plain[type].rows, plain[type].count);

		if (row >= 0 && !*at) {
			*ret = (struct event_code){ type, (uint64_t)row };
			return 1;
		}
	}
	return find_cache(name, ret, err);
}

static int visit_cache(int cache, int operation, names_visit_fn *visit, void *context)
{
	char name[64];

	snprintf(name, sizeof(name), "%s-%s", caches[cache][0], operations[operation][1]);
	TRY(visit(context, name, NULL, cache_code(cache, operation, 0)));
	snprintf(name, sizeof(name), "%s-%s-misses", caches[cache][0], operations[operation][0]);
	return visit(context, name, NULL, cache_code(cache, operation, 1));
}

int names_for_each(names_visit_fn *visit, void *context)
{
	for (uint32_t type = 0; type < ARRAY_SIZE(plain); type++)
		for (size_t row = 0; row < plain[type].count; row++)
			TRY(visit(context, plain[type].rows[row][0], plain[type].rows[row][1],
				  (struct event_code){ type, row }));
	for (int cache = 0; cache < (int)ARRAY_SIZE(caches); cache++)
		for (int operation = 0; operation < (int)ARRAY_SIZE(operations); operation++)
			if (cache_can(cache, operation))
				TRY(visit_cache(cache, operation, visit, context));
	return 0;
}

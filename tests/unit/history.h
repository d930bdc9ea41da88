/* tests/unit/history.h: random process histories, and a model of how perf reads records. */
#pragma once
#include "common/record.h"

#define HISTORY_SLOW_NS 10000

struct history_rules {
	size_t steps;
	bool reuse_ids;
	bool odd_exits; /* a leader exits first, a thread execs, or a setuid exec reports an EXIT */
	bool old_frames; /* samples have a call chain, with addresses from before an exec */
	bool strays;     /* and with any others; there is then no anonymous code */
	bool branches;
	bool slow;         /* every time is a multiple of HISTORY_SLOW_NS */
	bool bursts;       /* now and then, more samples than the pruner keeps apart */
	bool all_mappings; /* the event says that readers need them all */
};

/* Samples have IP, TID and TIME, and what the rules add. */
void history_schema(struct schema *schema, const struct history_rules *rules);

/* Appends records in time order, those of time 0 first. Each sample has a time of its own. */
void history_make(uint64_t *seed, const struct schema *schema, const struct history_rules *rules,
		  struct buf *out);

/* What a reader makes of one address in a sample. */
struct attribution {
	uint64_t time, period;
	char name[COMM_SIZE];
	char file[32];   /* for anonymous code, the pid whose symbol file is used */
	uint64_t offset; /* in the file; for anonymous code, the address */
};

/* perf 6.1 forgets nothing, perf 6.12 a task at its EXIT, and samply mappings at an exec. */
enum model_reader {
	FORGETS_NOTHING,
	FORGETS_ON_EXIT,
	FORGETS_ON_EXEC,
};

/* Reads one file's records, and appends the attributions of its samples, in time order. */
void model_read(const struct schema *schema, const struct buf *records, enum model_reader reader,
		struct buf *attributions);

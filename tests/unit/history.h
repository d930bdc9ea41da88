/* tests/unit/history.h: random process histories, and a model of how perf reads records. */
#pragma once
#include "common/record.h"

struct history_rules {
	size_t steps;
	bool reuse_ids;
	bool odd_exits; /* a leader exits first, a thread execs, or a setuid exec reports an EXIT */
	bool old_frames; /* samples hold addresses from before an exec */
};

/* Samples have IP, TID and TIME, and a call chain with `old_frames`. */
void history_schema(struct schema *schema, const struct history_rules *rules);

/* Appends records in time order, those of time 0 first. Each sample has a time of its own. */
void history_make(uint64_t *seed, const struct schema *schema, const struct history_rules *rules,
		  struct buf *out);

/* What a reader makes of one sample. */
struct attribution {
	uint64_t time;
	char name[COMM_SIZE];
	char file[32]; /* for anonymous code, the pid whose symbol file is used */
	uint64_t offset;
};

/* Reads one file's records, and appends an attribution for each sample, in time order. perf 6.1
 * remembers a task after its EXIT, and 6.12 forgets it. */
void model_read(const struct schema *schema, const struct buf *records, bool forget_on_exit,
		struct buf *attributions);

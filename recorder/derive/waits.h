/* recorder/derive/waits.h: the stage that turns context switches into samples of waiting time.
 * It takes the records of one pair of events (see events/off_cpu.h), and replays them in time order
 * as each round's horizon passes them. All others pass at once. A sample's time is the end of what
 * it covers, and never behind a horizon that has been passed on. It never looks at /proc. */
#pragma once
#include "common/schema.h"
#include "common/stage.h"
#include "recorder/events/plan.h"
#include "recorder/host/threads.h"

struct waits_stats {
	uint64_t ns[WAIT_KINDS]; /* in the samples written */
	uint64_t waits;          /* that have been seen to end */
	uint64_t stackless_ns;
	uint64_t sleepers; /* threads that were found asleep */
	uint64_t dropped;  /* waits that are missing, wholly or in part */
	uint64_t gap_ns;   /* for which switches may have been lost */
};

struct waits_setup {
	const struct schema *schema; /* of the file; borrowed */
	size_t first;                /* the index of the pair's first event */
	uint64_t thresh_ns;          /* shorter waits are summed */
	uint64_t piece_ns;           /* a wait that has been open for so long is written so far */
	uint32_t own_pid;            /* whose waits are left out */
	bool follows_forks, in_cgroup;
	bool paused;
};

/* The caller sets `next`, and frees the stage by its `free` hook. */
int waits_stage_new(const struct waits_setup *setup, struct stage **ret, struct error *err);

const struct waits_stats *waits_stage_stats(const struct stage *stage);

/* What the records do not tell. */
enum waits_mark {
	WAITS_PAUSE, /* the events are about to be disabled */
	WAITS_RESUME,
	WAITS_SEARCH_ENDS, /* every thread has been looked for in /proc */
	WAITS_GAP_BEGINS,  /* switches may be missing from here on; gaps may overlap */
	WAITS_GAP_ENDS,
	WAITS_THREAD_RUNNABLE, /* or running */
	WAITS_THREAD_GONE,
	WAITS_THREAD_LEFT, /* unseen, at some time before */
};

/* `thread` is for the last three, and else NULL. */
int waits_stage_mark(struct stage *stage, enum waits_mark mark, uint64_t time,
		     const struct thread_id *thread, struct error *err);

/* Tells of a thread that the events were opened on. Returns 0 or -ENOMEM. */
int waits_stage_add_thread(struct stage *stage, struct thread_id thread);

/* Both append threads as they were at the last horizon, and return 0 or -ENOMEM. The second takes
 * the living that were born from *from on, and moves that to where another call would go on. */
int waits_stage_list_waiting(const struct stage *stage, struct thread_list *out);
int waits_stage_list_born(const struct stage *stage, uint64_t *from, struct thread_list *out);

/* Hands on all waiting up to the last horizon, that of the open waits too. */
int waits_stage_cut(struct stage *stage, struct error *err);

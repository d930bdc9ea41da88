/* recorder/events/plan.h: options become attrs. Nothing here opens an event. */
#pragma once
#include "common/cpuset.h"
#include "common/feature_set.h"
#include "common/format.h"
#include "recorder/events/event_options.h"
#include "recorder/host/target.h"

/* The sample fields that also end every other record. */
#define TRAILER_FIELDS                                                                 \
	(PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | \
	 PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER)

/* What the rest of the command line means for the attrs. */
struct plan_scope {
	const struct target *target;
	bool delayed;              /* -D: events start disabled, and an exec does not enable them */
	bool pipe;                 /* the output is in the pipe format */
	bool counting;             /* totals only: no period, sample fields or tracking event */
	bool wall_clock;           /* default to -k monotonic */
	unsigned sideband_asked;   /* the sideband kinds that the kernel must send */
	unsigned sideband_written; /* the kinds that reach the file; a subset of those */
	const char *sysfs;         /* for tests; NULL is /sys */
	const char *tracefs;       /* for tests; NULL is wherever it is mounted */
	const char *sysctls;       /* for tests; NULL is /proc/sys/kernel */
	bool kernel_build_ids;     /* ask for attr.build_id, unless the options say otherwise */
	bool needs_time;    /* a stage orders records, so --per-thread samples have a time too */
	bool kernel_barred; /* lrec may not sample the kernel; known only for --off-cpu */
	bool (*can_unwind)(void);   /* whether the library for that is there; may be NULL */
	bool (*cannot_defer)(void); /* whether the kernel lacks deferred call chains; may be NULL */
};

/* Events that Intel's PMUs take only in a certain place in a group. */
enum group_role {
	ROLE_ANY,
	ROLE_SLOTS,          /* leads the top-down metrics, and then cannot sample */
	ROLE_TOPDOWN_METRIC, /* never samples */
	ROLE_MEM_LOADS_AUX,  /* counts nothing, but must come before mem-loads */
};

/* The events of --off-cpu. Files hold these numbers. */
enum wait_kind {
	WAIT_NONE,
	WAIT_BLOCKED,
	WAIT_RUNNABLE,
	WAIT_KINDS,
};

struct event {
	char *name;
	union attr attr;    /* what the kernel is given; fallbacks at open change it and the name */
	size_t leader;      /* the index of its group's leader; its own index if it has no group */
	char *filter;       /* for PERF_EVENT_IOC_SET_FILTER, or NULL */
	char *cgroup;       /* -G, or NULL */
	struct cpuset cpus; /* the CPUs that its PMU can count on; empty for any */
	enum group_role role;
	enum wait_kind waits;
	bool tracking;     /* the dummy that lrec added to carry all sideband */
	bool implied;      /* the default, since no -e was given */
	bool levels_given; /* it has :u, :k or :h, so its levels may not be changed */
	bool guest_given;  /* it has :G or :H */
	bool most_precise; /* :P */
	bool weak_group;   /* :W */
	bool unwound; /* --call-graph unwind: the file shows call chains in place of its stacks */
	bool size_is_free;    /* and no SIZE was given, so lrec may copy less than the attr says */
	bool switches_output; /* --switch-output-event */
	bool never_overwritten; /* it has the term no-overwrite */
	char *group_name;       /* on the leader of a named group; otherwise NULL */
	char *tracepoint;       /* SYSTEM:NAME, whatever the event is called; otherwise NULL */
};

void event_done(struct event *event);

/* Sideband always has a tracking event of its own, last in the plan, since only that tells lost
 * sideband from lost samples. There is none when no sideband of any sort is wanted. */
struct plan {
	struct event *events;
	size_t count;
	/* Where perf would put the sideband bits on the first event, the file shows it so: it lists
	 * no tracking event, and its ids belong to the first. Samples then need no id for its sake.
	 */
	bool tracking_folded;
	unsigned sideband_written;
	/* The kernel gets a bare dummy, which needs no privilege. The file shows it with these
	 * sample fields, since readers expect them of every event. */
	union attr tracking_fields;
	const char *sysfs, *tracefs; /* the scope's */
};

int plan_make(const struct event_options *given, const struct plan_scope *scope, struct plan *ret,
	      struct error *err);

/* The same for one -e list and no other option. */
int plan_make_one(const char *list, const struct plan_scope *scope, struct plan *ret,
		  struct error *err);
void plan_done(struct plan *plan);

/* If so, the kernel sends every kind of sideband, with times, whatever the scope asks for. */
bool plan_unwinds(const struct plan *plan);

/* The same, not counting the few stacks that --off-cpu reads from sleeping threads. */
bool plan_unwinds_samples(const struct plan *plan);

/* Whether it has the events of --off-cpu, or samples whose user chains come later. Then too the
 * kernel sends every kind of sideband. */
bool plan_waits(const struct plan *plan);
bool plan_defers(const struct plan *plan);

/* How many events the file lists, and the attr that it shows for each: with the sideband bits of
 * what is written, and any tracking event folded in. Indexes are the plan's. */
size_t plan_file_count(const struct plan *plan);
union attr plan_file_attr(const struct plan *plan, size_t index);

/* Adds the features that follow from the events: TRACING_DATA, GROUP_DESC, BRANCH_STACK, CLOCKID
 * and CLOCK_DATA; with hardware events also HYBRID_TOPOLOGY, CPU_PMU_CAPS and PMU_CAPS. Call it
 * after the events are open. */
int plan_features(const struct plan *plan, struct features *features, struct error *err);

/* Reads the clocks of CLOCK_DATA again, if it is there: the wall clock may have been set since. */
void plan_renew_clock(struct features *features);

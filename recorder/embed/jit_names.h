/* recorder/embed/jit_names.h: the names of generated code.
 * A process's /tmp is taken hold of as soon as it maps such code. An address is looked up only in
 * a map that has been read since its sample, and soon after, so it gets the name that it had then.
 */
#pragma once
#include "recorder/embed/naming.h"
#include "recorder/tasks/task_table.h"

/* One process, from its fork or exec to the next. */
struct jit_run;

/* Set the first two, and zero the rest. */
struct jit_names {
	struct naming *naming;
	const struct task_table *tasks;

	struct hashmap by_pid; /* those that have not ended */
	struct hashmap runs;   /* by number */
	uint32_t run_count;
};

/* A process has mapped memory for code. Returns whether that is its first. */
bool jit_names_meet(struct jit_names *jit, uint32_t pid);

/* The pid begins anew: as a copy of `parent`, or with 0, by an exec. */
void jit_names_begin(struct jit_names *jit, uint32_t pid, uint32_t parent);

/* For the addresses of one sample. Gives NULL without room. */
struct jit_run *jit_names_enter(struct jit_names *jit, uint32_t pid, uint64_t time);

/* Memory that is `inherited` may have code that only an ancestor lists. */
void jit_names_touch(struct jit_names *jit, struct jit_run *run, uint64_t address, bool inherited,
		     uint64_t time);

enum jit_reading {
	JIT_WHEN_DUE,
	JIT_NOW,       /* for the addresses that are new */
	JIT_NOW_AGAIN, /* and for those that a map has lacked so far */
};

/* Begins to read maps, and returns whether any was begun. */
bool jit_names_read(struct jit_names *jit, enum jit_reading when);

/* Names what has been read for. Call it after the jobs are collected, before further samples. */
void jit_names_resolve(struct jit_names *jit);
void jit_names_forget(struct jit_names *jit, uint64_t before);

/* No job may be pending. */
void jit_names_done(struct jit_names *jit);

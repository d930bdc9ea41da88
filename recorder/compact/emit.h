/* recorder/compact/emit.h: makes the records of a compact file. Before each sample comes just the
 * sideband that a reader lacks for it. A task table, fed with that sideband, tells what it has.
 * Each record is a nanosecond later than the last, since samply drops samples of equal time. */
#pragma once
#include "common/stage.h"
#include "recorder/compact/addresses.h"
#include "recorder/tasks/task_table.h"

/* Merged tasks have ids from here on. The kernel's are all lower. */
#define MERGED_ID_FIRST (4U << 20)

static inline bool id_is_merged(uint32_t id)
{
	return id >= MERGED_ID_FIRST && id <= INT32_MAX;
}

/* These are keys, and so have no padding. */

struct task_label {
	uint64_t born_at;
	uint32_t id, named;
	char name[COMM_SIZE];
};

struct sample_owner {
	struct task_label process, thread;
	uint64_t run; /* differs from one exec or use of a pid to the next; 0 if merged */
};

/* Its user addresses have been moved. */
struct folded_stack {
	uint64_t owner; /* for the table that holds it */
	uint32_t event;
	uint16_t misc, chain_length;
	uint64_t cgroup, regs_abi;
	uint64_t link_register, ip;
	uint64_t chain[];
};

struct emitter {
	const struct schema *schema; /* the file's */
	const struct addresses *addresses;
	const struct stage *stage; /* whose next one gets the records */
	uint64_t time;             /* of the last record; the owner may raise it */

	struct task_table reader;
	struct buf sideband, samples;
	bool failed; /* memory ran out, which emit_flush() reports */
};

/* The emitter may not be moved after this. */
void emitter_init(struct emitter *emitter, const struct schema *schema,
		  const struct addresses *addresses, const struct stage *stage);
void emitter_done(struct emitter *emitter);

/* Goes on as if the reader knew no task. */
void emitter_forget(struct emitter *emitter);
size_t emitter_bytes(const struct emitter *emitter);

int emit_sample(struct emitter *emitter, const struct sample_owner *owner,
		const struct folded_stack *stack, uint64_t period, struct error *err);

/* Ends the tasks that are not alive in `tasks`, or with NULL, all. */
void emit_exits(struct emitter *emitter, const struct task_table *tasks);

/* Copies a record that is about no task. `event` is its own, or NULL for a recorder's record. */
void emit_copy(struct emitter *emitter, const struct schema_event *event,
	       const struct perf_event_header *record);

int emit_flush(struct emitter *emitter, struct error *err);

/* recorder/counters/ring_set.h: a capture's rings: their size, and mapping them.
 * Each ring belongs to a disabled dummy event. A recorded task's own event would hang up when the
 * task exits, and never again report the ring readable. */
#pragma once
#include "common/hashmap.h"
#include "recorder/counters/ring.h"
#include "recorder/events/plan.h"

/* Set `plan` and `target`, and zero the rest. */
struct ring_set {
	const struct plan *plan;
	const struct target *target;
	struct ring *items;
	size_t count, capacity;
	uint64_t size;
	struct hashmap by_place; /* a CPU, or a tid for --per-thread -> the ring's index plus 1 */
};

/* Chooses the size, and maps a ring for each online CPU or, with --per-thread, each of `threads`.
 * `size_asked` is 0 for the default. */
int ring_set_map(struct ring_set *set, uint64_t size_asked, const struct thread_list *threads,
		 struct error *err);
int ring_set_add_cpu(struct ring_set *set, int cpu, struct error *err);

/* The ring of a CPU, or with cpu -1 of a thread. NULL if there is none. */
struct ring *ring_set_find(const struct ring_set *set, pid_t tid, int cpu);
void ring_set_done(struct ring_set *set);

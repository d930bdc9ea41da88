#include "recorder/derive/off_cpu.h"

#include <signal.h>

#include "common/notice.h"
#include "common/units.h"
#include "recorder/derive/sleepers.h"
#include "recorder/events/off_cpu.h"
#include "recorder/host/perf_event.h"
#include "recorder/host/proc.h"

#define THRESH_DEFAULT (500 * NS_PER_MS) /* perf's */
#define PIECE (60 * NS_PER_SEC)          /* all that a kill can lose of a wait */
#define PIECE_OVERWRITTEN NS_PER_SEC     /* so that a snapshot has only its own part of one */
#define LOOKS_EACH_ROUND 64
#define CALM_NS NS_PER_SEC /* without loss, before /proc is read again */

struct pair {
	struct stage *stage;
	size_t first;
	struct thread_list threads; /* that are still to be looked at */
	uint64_t listed_to;         /* those born earlier have been listed */
};

struct off_cpu {
	struct stage head;
	struct off_cpu_setup setup;
	struct schema schema;
	bool enabled, stacks;
	uint64_t search_at;    /* when to look for sleepers, or 0 */
	uint64_t search_began; /* 0 once it has ended */
	uint64_t piece_ns, waiters_checked_at;
	struct buf scratch, samples;
	size_t count;
	struct pair pairs[];
};

#define pair_for_each(pair, off_cpu)                                                          \
	for (__auto_type pair = (off_cpu)->pairs; pair < (off_cpu)->pairs + (off_cpu)->count; \
	     pair++)

uint64_t off_cpu_now(const struct off_cpu *off_cpu)
{
	return proc_record_clock(off_cpu->schema.events[0]->attr.perf.clockid);
}

static int mark_all(struct off_cpu *off_cpu, enum waits_mark mark, uint64_t time, struct error *err)
{
	pair_for_each(pair, off_cpu) TRY(waits_stage_mark(pair->stage, mark, time, NULL, err));
	return 0;
}

/* A LOST record comes only with the ring's next record, when the gap may long have been replayed.
 */
static int note_gap(struct stage *stage, uint64_t horizon, struct error *err)
{
	struct off_cpu *off_cpu = CONTAINER_OF(stage, struct off_cpu, head);
	uint64_t since = *off_cpu->setup.full_since;

	if (since) {
		uint64_t now = MAX(off_cpu_now(off_cpu), since + 1);

		*off_cpu->setup.full_since = 0;
		off_cpu->search_at = now + CALM_NS;
		TRY(mark_all(off_cpu, WAITS_GAP_BEGINS, since, err));
		TRY(mark_all(off_cpu, WAITS_GAP_ENDS, now, err));
	}
	return stage_round(stage->next, horizon, err);
}

static int add_pair(struct off_cpu *off_cpu, size_t first, struct error *err)
{
	const struct off_cpu_setup *own = &off_cpu->setup;
	struct waits_setup setup = {
		.schema = &off_cpu->schema,
		.first = first,
		.thresh_ns = own->options->thresh.given ? own->options->thresh.ns : THRESH_DEFAULT,
		.piece_ns = off_cpu->piece_ns,
		.own_pid = (uint32_t)getpid(),
		.follows_forks = own->target->kind == TARGET_CPUS ||
				 own->plan->events[first].attr.perf.inherit,
		.in_cgroup = own->plan->events[first].cgroup,
		.paused = own->paused,
	};

	for (enum wait_kind kind = WAIT_BLOCKED; kind < WAIT_KINDS; kind++) {
		struct schema_event *event = off_cpu->schema.events[first + kind - WAIT_BLOCKED];

		event->attr = off_cpu_file_attr(&own->schema->events[first]->attr, kind);
		schema_event_update(event);
	}
	off_cpu->stacks = !attr_is_dummy(&own->plan->events[first].attr.perf);
	off_cpu->pairs[off_cpu->count].first = first;
	TRY(waits_stage_new(&setup, &off_cpu->pairs[off_cpu->count].stage, err));
	off_cpu->count++;
	return 0;
}

static bool may_record(pid_t tid)
{
	union attr attr = counter_dummy(NULL);
	AUTO_CLOSE int fd = counter_try(&attr, &(struct counter_place){ tid, -1, -1 });

	return fd >= 0;
}

/* The stages then follow their exits, so that a later owner of an id is not taken for one. */
static int add_attached(struct off_cpu *off_cpu, struct error *err)
{
	const struct target *target = off_cpu->setup.target;
	AUTO(thread_list_done) struct thread_list threads = { 0 };

	if (target->kind == TARGET_COMMAND &&
	    thread_list_add(&threads, target->command, target->command))
		return error_no_memory(err);
	if (target->kind == TARGET_TASKS)
		TRY(target_list_threads(target, &threads, err));
	for (size_t i = 0; i < threads.count; i++) {
		/* -u passes over those that it is refused. */
		if (target->by_user && !may_record(threads.items[i].tid))
			continue;
		for (size_t j = 0; j < off_cpu->count; j++)
			if (waits_stage_add_thread(off_cpu->pairs[j].stage, threads.items[i]) < 0)
				return error_no_memory(err);
	}
	return 0;
}

int off_cpu_new(const struct off_cpu_setup *setup, struct off_cpu **ret, struct error *err)
{
	static const struct stage_ops head_ops = { .round = note_gap };
	const struct plan *plan = setup->plan;
	struct off_cpu *off_cpu = *ret =
		calloc(1, sizeof(*off_cpu) + plan->count / 2 * sizeof(struct pair));

	if (!off_cpu || schema_copy(setup->schema, &off_cpu->schema) < 0)
		return error_no_memory(err);
	off_cpu->head.ops = &head_ops;
	off_cpu->setup = *setup;
	off_cpu->enabled = !setup->paused;
	off_cpu->piece_ns = setup->overwritten ? PIECE_OVERWRITTEN : PIECE;
	for (size_t i = 0; i < plan->count; i++)
		if (plan->events[i].waits == WAIT_BLOCKED)
			TRY(add_pair(off_cpu, i, err));
	TRY(add_attached(off_cpu, err));
	if (!off_cpu->stacks)
		notice("waits will have no stacks, since tasks are switched in the kernel: "
		       "sampling "
		       "there takes CAP_PERFMON, or kernel.perf_event_paranoid of 1 or less");
	return 0;
}

void off_cpu_free(struct off_cpu *off_cpu)
{
	if (!off_cpu)
		return;
	pair_for_each(pair, off_cpu)
	{
		pair->stage->ops->free(pair->stage);
		thread_list_done(&pair->threads);
	}
	schema_done(&off_cpu->schema);
	buf_done(&off_cpu->scratch);
	buf_done(&off_cpu->samples);
	free(off_cpu);
}

const struct schema *off_cpu_schema(const struct off_cpu *off_cpu)
{
	return &off_cpu->schema;
}

struct stage *off_cpu_link(struct off_cpu *off_cpu, struct stage *next)
{
	pair_for_each(pair, off_cpu) next = stage_link(pair->stage, next);
	return stage_link(&off_cpu->head, next);
}

static int compare_tids(const void *left, const void *right)
{
	return ((const struct thread_id *)left)->tid - ((const struct thread_id *)right)->tid;
}

static bool is_listed(const struct thread_list *sorted, const struct thread_id *thread)
{
	return sorted->count &&
	       bsearch(thread, sorted->items, sorted->count, sizeof(*thread), compare_tids);
}

static bool exists(const struct thread_id *thread)
{
	return tgkill(thread->pid, thread->tid, 0) == 0 || errno != ESRCH;
}

static int check_waiters_of(struct off_cpu *off_cpu, struct pair *pair, struct error *err)
{
	const char *cgroup = off_cpu->setup.plan->events[pair->first].cgroup;
	AUTO(thread_list_done) struct thread_list waiting = { 0 };
	AUTO(thread_list_done) struct thread_list members = { 0 };

	if (waits_stage_list_waiting(pair->stage, &waiting) < 0)
		return error_no_memory(err);
	if (cgroup && waiting.count)
		TRY(sleepers_list(cgroup, &members, err));
	if (members.count)
		qsort(members.items, members.count, sizeof(*members.items), compare_tids);
	/* The records of one that has only just woken and exited come before its mark. */
	for (size_t i = 0; i < waiting.count; i++)
		if (cgroup ? !is_listed(&members, &waiting.items[i]) : !exists(&waiting.items[i]))
			TRY(waits_stage_mark(pair->stage, WAITS_THREAD_LEFT, off_cpu_now(off_cpu),
					     &waiting.items[i], err));
	return 0;
}

int off_cpu_check_waiters(struct off_cpu *off_cpu, struct error *err)
{
	off_cpu->waiters_checked_at = off_cpu_now(off_cpu);
	pair_for_each(pair, off_cpu) TRY(check_waiters_of(off_cpu, pair, err));
	return 0;
}

int off_cpu_resume(struct off_cpu *off_cpu, struct error *err)
{
	if (off_cpu->enabled)
		return 0;
	off_cpu->enabled = true;
	off_cpu->search_at = off_cpu_now(off_cpu);
	return mark_all(off_cpu, WAITS_RESUME, off_cpu->search_at, err);
}

/* Only threads that have the events may be listed, or their waits would never end. Forks tell
 * which those are, except in a cgroup. Some may still be on their way to the stage. */
static int list_threads(const struct off_cpu *off_cpu, struct pair *pair, struct error *err)
{
	if (pair->listed_to >= off_cpu->search_began)
		return 0;
	if (proc_is_foreign()) {
		pair->listed_to = UINT64_MAX;
		return 0;
	}
	if (off_cpu->setup.target->kind == TARGET_CPUS) {
		pair->listed_to = UINT64_MAX;
		return sleepers_list(off_cpu->setup.plan->events[pair->first].cgroup,
				     &pair->threads, err);
	}
	return waits_stage_list_born(pair->stage, &pair->listed_to, &pair->threads) < 0
		       ? error_no_memory(err)
		       : 0;
}

static void begin_search(struct off_cpu *off_cpu)
{
	off_cpu->search_at = 0;
	off_cpu->search_began = off_cpu_now(off_cpu);
	for (size_t i = 0; i < off_cpu->count; i++)
		off_cpu->pairs[i].listed_to = off_cpu->pairs[i].threads.count = 0;
}

static int look_at_next(struct off_cpu *off_cpu, struct pair *pair, struct error *err)
{
	struct thread_id thread = pair->threads.items[--pair->threads.count];
	size_t carrier = pair->first + off_cpu->setup.plan->events[pair->first + 1].unwound;
	int rc = sleepers_look(&thread, off_cpu->setup.ring_schema->events[carrier],
			       &off_cpu->scratch, &off_cpu->samples);

	if (rc == -ESRCH || rc == SLEEPERS_AWAKE)
		return waits_stage_mark(pair->stage,
					rc == -ESRCH ? WAITS_THREAD_GONE : WAITS_THREAD_RUNNABLE,
					off_cpu_now(off_cpu), &thread, err);
	/* With hidepid, other users' threads are listed but closed. */
	return rc < 0 && rc != -EACCES && rc != -EPERM
		       ? error_set(err, -rc, "cannot tell whether thread %d is asleep", thread.tid)
		       : 0;
}

/* Returns whether there were any. */
static int look_at_some(struct off_cpu *off_cpu, struct stage *unwinder, struct error *err)
{
	size_t looks = 0;
	bool done = true;

	pair_for_each(pair, off_cpu)
	{
		TRY(list_threads(off_cpu, pair, err));
		for (; pair->threads.count && looks < LOOKS_EACH_ROUND; looks++)
			TRY(look_at_next(off_cpu, pair, err));
		done &= !pair->threads.count && pair->listed_to >= off_cpu->search_began;
	}
	TRY(stage_pass(unwinder, &off_cpu->samples, err));
	if (off_cpu->search_began && done) {
		off_cpu->search_began = 0;
		TRY(mark_all(off_cpu, WAITS_SEARCH_ENDS, off_cpu_now(off_cpu), err));
	}
	return looks > 0;
}

int off_cpu_find_sleepers(struct off_cpu *off_cpu, struct stage *unwinder, struct error *err)
{
	uint64_t now = off_cpu_now(off_cpu);

	if (!off_cpu->enabled)
		return 0;
	if (now >= off_cpu->waiters_checked_at + off_cpu->piece_ns / 2)
		TRY(off_cpu_check_waiters(off_cpu, err));
	if (off_cpu->search_at && now >= off_cpu->search_at)
		begin_search(off_cpu);
	return look_at_some(off_cpu, unwinder, err);
}

bool off_cpu_is_searching(const struct off_cpu *off_cpu)
{
	return off_cpu->enabled && off_cpu->search_began;
}

int off_cpu_pause(struct off_cpu *off_cpu, struct stage *unwinder, struct error *err)
{
	if (!off_cpu->enabled)
		return 0;
	if (off_cpu->search_at)
		begin_search(off_cpu);
	for (int more = 1; more;)
		TRY(more = look_at_some(off_cpu, unwinder, err));
	TRY(off_cpu_check_waiters(off_cpu, err));
	off_cpu->enabled = false;
	return mark_all(off_cpu, WAITS_PAUSE, off_cpu_now(off_cpu), err);
}

int off_cpu_cut(struct off_cpu *off_cpu, struct error *err)
{
	for (size_t i = off_cpu->count; i-- > 0;) /* in the order of the chain */
		TRY(waits_stage_cut(off_cpu->pairs[i].stage, err));
	return 0;
}

uint64_t off_cpu_event_ns(const struct off_cpu *off_cpu, size_t index)
{
	enum wait_kind kind = off_cpu->setup.plan->events[index].waits;

	for (size_t i = 0; i < off_cpu->count; i++)
		if (off_cpu->pairs[i].first + kind - WAIT_BLOCKED == index)
			return waits_stage_stats(off_cpu->pairs[i].stage)->ns[kind];
	return 0;
}

struct waits_stats off_cpu_stats(const struct off_cpu *off_cpu)
{
	struct waits_stats sum = { 0 };

	pair_for_each(pair, off_cpu)
	{
		const struct waits_stats *stats = waits_stage_stats(pair->stage);

		sum.ns[WAIT_BLOCKED] += stats->ns[WAIT_BLOCKED];
		sum.ns[WAIT_RUNNABLE] += stats->ns[WAIT_RUNNABLE];
		sum.waits += stats->waits;
		sum.stackless_ns += stats->stackless_ns;
		sum.sleepers += stats->sleepers;
		sum.dropped += stats->dropped;
		sum.gap_ns = MAX(sum.gap_ns, stats->gap_ns);
	}
	return sum;
}

void off_cpu_report(const struct off_cpu *off_cpu)
{
	struct waits_stats stats = off_cpu_stats(off_cpu);

	notice("%s wait%s ended; threads were blocked for %s, and runnable without a CPU for %s",
	       format_count(stats.waits).text, stats.waits == 1 ? "" : "s",
	       format_duration(stats.ns[WAIT_BLOCKED]).text,
	       format_duration(stats.ns[WAIT_RUNNABLE]).text);
	if (stats.gap_ns)
		notice("a ring was full for up to %s, whose waiting is left out; waits dropped or "
		       "cut "
		       "short: at least %s; use larger rings (-m)",
		       format_duration(stats.gap_ns).text, format_count(stats.dropped).text);
	else if (stats.dropped)
		notice("waits that were dropped, since their end was not seen: %s",
		       format_count(stats.dropped).text);
}

json_t *off_cpu_summary(const struct off_cpu *off_cpu)
{
	struct waits_stats stats = off_cpu_stats(off_cpu);

	return JSON_OBJECT(
		{ "stacks", json_boolean(off_cpu->stacks) }, { "waits", json_count(stats.waits) },
		{ "blocked_ns", json_count(stats.ns[WAIT_BLOCKED]) },
		{ "runnable_ns", json_count(stats.ns[WAIT_RUNNABLE]) },
		{ "stackless_ns", json_count(stats.stackless_ns) },
		{ "found_asleep", json_count(stats.sleepers) },
		{ "dropped", json_count(stats.dropped) }, { "gap_ns", json_count(stats.gap_ns) }, );
}

/* A thread that is born during the attach inherits all of its parent's events, some or none, and
 * the kernel does not say which. But a thread forks serially. Once its own events are open, only
 * the first fork to finish can have begun too early; its later children, and all of theirs, are
 * covered. Every other thread is opened too, and the id stage drops what is then written twice.
 *
 * A fork can be held up for any time, and shows nowhere until it finishes. So a thread stays on the
 * `forking` list until it finishes one, or /proc shows that it has been outside any. */
#include "recorder/counters/attach.h"

#include "common/notice.h"
#include "common/record.h"
#include "recorder/host/proc.h"

#define PASSES_MAX 200

/* Each late child can be forking in its turn, and takes descriptors. */
#define LATE_ROUNDS_MAX 16

/* Nearly every fork takes less, and its child is then opened before the capture starts. */
#define FORK_USUAL (3 * NS_PER_MS)

/* Reading /proc for this many threads takes about 2 ms, during which no ring is drained. */
#define LOOKS_AT_ONCE 128

/* The kernel scales user time, which can add a tick by itself. */
#define USER_TICKS_LEAST 2

enum coverage {
	COVERAGE_DOUBTFUL, /* it may lack the events */
	COVERAGE_OPENED,   /* or gone, or forbidden; a fork under way may give a doubtful child */
	COVERAGE_WHOLE,    /* all that it starts from now on inherits them */
};

struct attach_thread {
	enum coverage coverage;
	uint64_t first_fork;     /* the time of the earliest fork seen since its opens, or 0 */
	uint64_t user_ticks_due; /* the user time that shows it to have left the kernel, or 0 */
	bool left_fork;
	const struct site *first_site; /* for one that was listed at the start */
	/* The thread, or a doubtful one's parent, did not run while its events were opened. A child
	 * then has all of them or none, and any record of its own proves the former. */
	bool all_or_none;
};

struct attach {
	struct stage stage;
	struct sites *sites;
	struct target *target;
	struct hashmap threads;      /* tid -> struct attach_thread */
	struct hashmap processes;    /* the pids in the target's list */
	struct thread_list doubtful; /* children reported since the last pass */
	struct thread_list children; /* doubtful processes, whose threads are listed too */
	struct thread_list forking;  /* those with COVERAGE_OPENED */
	uint64_t *positions;         /* how far each ring has been looked at */
	struct ring_scratch *scratch;
	size_t opened, forbidden;
	struct error refusal; /* of the last forbidden thread */

	/* Between passes, only the forks of `forking` matter, so that `threads` does not grow. */
	bool between_passes;
	bool lost_records;   /* since the last pass */
	size_t next_forking; /* where the next look at /proc begins */
	uint64_t last_progress;
	int late_rounds;
};

static void forget_threads(struct attach *attach)
{
	hashmap_done_with_values(&attach->threads);
	hashmap_done(&attach->processes);
	thread_list_done(&attach->doubtful);
	thread_list_done(&attach->children);
	thread_list_done(&attach->forking);
	free(TAKE(attach->positions));
	free(TAKE(attach->scratch));
}

void attach_free(struct attach *attach)
{
	if (attach)
		forget_threads(attach);
	free(attach);
}

/* A thread that was not known is doubtful. Returns NULL without memory. */
static struct attach_thread *find_thread(struct attach *attach, pid_t tid)
{
	return hashmap_get_or_add(&attach->threads, (uint64_t)tid, sizeof(struct attach_thread));
}

/* Rings are looked at one after another, so forks are seen out of order. That can only put a
 * covered child in doubt, never the reverse. */
static int note_fork(struct attach *attach, const struct task_record *fork)
{
	struct attach_thread *parent = hashmap_get(&attach->threads, fork->ptid);
	bool covered = parent && parent->coverage == COVERAGE_WHOLE;
	bool opened = parent && parent->coverage == COVERAGE_OPENED;

	/* It is known if the parent has the events twice, or if /proc showed it first. */
	if (!fork->tid || hashmap_get(&attach->threads, fork->tid))
		return 0;
	if (attach->between_passes && !opened)
		return 0;
	if (opened) {
		covered = parent->first_fork && parent->first_fork < fork->time;
		if (!covered)
			parent->first_fork = fork->time;
	}

	struct attach_thread *child = find_thread(attach, (pid_t)fork->tid);

	if (!child)
		return -ENOMEM;
	child->all_or_none = opened && parent->all_or_none;
	if (!covered && fork->pid == fork->tid)
		TRY(thread_list_add(&attach->children, (pid_t)fork->pid, (pid_t)fork->tid));
	if (!covered)
		return thread_list_add(&attach->doubtful, (pid_t)fork->pid, (pid_t)fork->tid);
	child->coverage = COVERAGE_WHOLE;
	return 0;
}

static void note_own_record(struct attach *attach, uint32_t tid)
{
	struct attach_thread *thread = hashmap_get(&attach->threads, tid);

	if (thread && thread->coverage == COVERAGE_DOUBTFUL && thread->all_or_none)
		thread->coverage = COVERAGE_WHOLE;
}

static int note_record(struct attach *attach, const struct perf_event_header *record,
		       struct error *err)
{
	attach->lost_records |= record->type == PERF_RECORD_LOST;
	if (record->type == PERF_RECORD_EXIT)
		note_own_record(attach, ((const struct task_record *)record)->tid);
	if (record->type == PERF_RECORD_COMM && (record->misc & PERF_RECORD_MISC_COMM_EXEC))
		note_own_record(attach, ((const struct comm_record *)record)->tid);
	if (record->type == PERF_RECORD_FORK &&
	    note_fork(attach, (const struct task_record *)record) < 0)
		return error_no_memory(err);
	return 0;
}

static int on_records(struct stage *stage, const void *data, size_t size, struct error *err)
{
	struct attach *attach = CONTAINER_OF(stage, struct attach, stage);

	if (attach->forking.count)
		record_for_each(record, data, size)
			TRY(note_record(attach, record, err));
	return stage_records(stage->next, data, size, err);
}

/* Sees the records that are not drained yet, and leaves them in the rings. */
static int look_for_forks(struct attach *attach, struct error *err)
{
	const struct ring_set *set = attach->sites->rings;

	for (size_t i = 0; attach->target->inherit && i < set->count; i++) {
		const struct ring *ring = &set->items[i];
		uint64_t head = ring_head(ring);
		uint64_t *position = &attach->positions[i];

		for (*position = MAX(*position, ring_tail(ring)); *position < head;) {
			const struct perf_event_header *record =
				ring_record(ring, *position, head, attach->scratch);

			if (!record)
				return error_plain(err, EBADMSG, "a ring holds a broken record");
			*position += record->size;
			TRY(note_record(attach, record, err));
		}
	}
	return 0;
}

/* A thread inside a fork is runnable or in an uninterruptible wait, and uses no user time. */
static bool has_left_fork(struct attach_thread *thread, struct thread_id id, struct buf *text)
{
	struct proc_stat stat;

	if (thread->first_fork)
		return true;

	int rc = proc_read_thread_stat(id.pid, id.tid, text, &stat);

	if (rc < 0)
		return rc == -ENOENT || rc == -ESRCH;
	thread->user_ticks_due = thread->user_ticks_due ?: stat.user_ticks + USER_TICKS_LEAST;
	return !stat.busy || stat.user_ticks >= thread->user_ticks_due;
}

static bool has_not_run(const struct sites *sites, const struct site *site)
{
	struct counter_value value = { 0 };

	return site_read(sites, site, sites->sources->count - 1, &value) == 0 &&
	       !value.time_enabled;
}

static int shorten_forking(struct attach *attach, struct error *err)
{
	AUTO(buf_done) struct buf text = { 0 };
	struct thread_list *list = &attach->forking;
	size_t first = attach->next_forking < list->count ? attach->next_forking : 0;
	size_t end = MIN(first + LOOKS_AT_ONCE, list->count), kept = 0;

	for (size_t i = first; i < end; i++) {
		struct attach_thread *thread =
			hashmap_get(&attach->threads, (uint64_t)list->items[i].tid);

		thread->left_fork = has_left_fork(thread, list->items[i], &text);
		if (!thread->left_fork && thread->first_site)
			thread->all_or_none = has_not_run(attach->sites, TAKE(thread->first_site));
	}
	/* The record of any fork that they were in is in a ring by now. */
	TRY(look_for_forks(attach, err));
	for (size_t i = 0; i < list->count; i++) {
		struct attach_thread *thread =
			hashmap_get(&attach->threads, (uint64_t)list->items[i].tid);

		if (thread->left_fork)
			thread->coverage = COVERAGE_WHOLE;
		else
			list->items[kept++] = list->items[i];
	}
	if (kept < list->count)
		attach->last_progress = clock_ns(CLOCK_MONOTONIC);
	attach->next_forking = end - (list->count - kept);
	list->count = kept;
	return 0;
}

static int note_process(struct attach *attach, pid_t pid)
{
	struct target *target = attach->target;

	if (hashmap_get(&attach->processes, (uint64_t)pid))
		return 0;
	TRY(ARRAY_RESERVE(target->pids, target->pid_capacity, target->pid_count + 1));
	target->pids[target->pid_count++] = pid;
	return hashmap_put(&attach->processes, (uint64_t)pid, attach);
}

static int open_thread(struct attach *attach, struct thread_id id, bool late, struct error *err)
{
	int rc = sites_open_thread(attach->sites, id.tid, late, err);

	if (rc == 0) {
		attach->opened++;
		return note_process(attach, id.pid) < 0 ? error_no_memory(err) : 0;
	}
	/* What was named must be recorded, but a user's ssh-agent should not stop -u. */
	if (rc == -EACCES && (attach->target->by_user || late)) {
		attach->forbidden++;
		attach->refusal = *err;
	} else if (rc != -ESRCH) {
		return rc;
	}
	*err = (struct error){ 0 };
	return 0;
}

static size_t descriptors_for(const struct attach *attach, const struct thread_list *list)
{
	size_t threads = 0;

	for (size_t i = 0; i < list->count; i++) {
		const struct attach_thread *thread =
			hashmap_get(&attach->threads, (uint64_t)list->items[i].tid);

		threads += !thread || thread->coverage == COVERAGE_DOUBTFUL;
	}
	return threads * sites_descriptors(attach->sites);
}

/* Returns whether any of the threads was in doubt. */
static int open_doubtful(struct attach *attach, const struct thread_list *list, bool late,
			 struct error *err)
{
	size_t descriptors = descriptors_for(attach, list);

	if (!descriptors)
		return 0;
	if (late)
		TRY(access_reserve_descriptors(descriptors, err));
	for (size_t i = 0; i < list->count; i++) {
		struct attach_thread *thread = find_thread(attach, list->items[i].tid);

		if (!thread)
			return error_no_memory(err);
		if (thread->coverage != COVERAGE_DOUBTFUL)
			continue;

		size_t first_site = attach->sites->count;

		thread->all_or_none = false;
		TRY(open_thread(attach, list->items[i], late, err));
		thread->first_site = late ? NULL : attach->sites->items[first_site];
		/* Forks up to here overlapped the opens, and prove nothing. */
		TRY(look_for_forks(attach, err));
		thread->coverage = COVERAGE_OPENED;
		if (attach->target->inherit &&
		    thread_list_add(&attach->forking, list->items[i].pid, list->items[i].tid) < 0)
			return error_no_memory(err);
	}
	return 1;
}

/* Returns whether it found a thread to open. */
static int rescan(struct attach *attach, struct error *err)
{
	AUTO(thread_list_done) struct thread_list list = { 0 };

	TRY(shorten_forking(attach, err));
	/* In this order, nearly every listed thread that has a FORK record has had it seen. */
	TRY(target_list_threads(attach->target, &list, err));
	for (size_t i = 0; i < attach->children.count; i++) {
		int rc = thread_list_add_process(&list, attach->children.items[i].pid);

		if (rc < 0 && rc != -ESRCH)
			return error_set(err, -rc, "cannot list the threads of a new process");
	}
	TRY(look_for_forks(attach, err));
	for (size_t i = 0; i < attach->doubtful.count; i++) {
		struct thread_id id = attach->doubtful.items[i];

		if (thread_list_add(&list, id.pid, id.tid) < 0)
			return error_no_memory(err);
	}
	attach->doubtful.count = 0;
	return open_doubtful(attach, &list, true, err);
}

static void give_up(struct attach *attach)
{
	notice("threads are being created faster than lrec can attach to them, so some may be "
	       "missed; a larger -m helps");
	attach->forking.count = 0;
}

/* Opens doubtful threads until there are none. */
static int catch_up(struct attach *attach, bool may_wait, struct error *err)
{
	int found = 1;

	attach->between_passes = false;
	for (int pass = 0; found && pass < PASSES_MAX; pass++) {
		TRY(found = rescan(attach, err));
		if (!found && may_wait && attach->forking.count) {
			usleep(FORK_USUAL / 1000);
			TRY(found = rescan(attach, err));
		}
	}
	if (found)
		give_up(attach);
	attach->children.count = 0;
	attach->between_passes = true;
	attach->lost_records = false;
	attach->last_progress = clock_ns(CLOCK_MONOTONIC);
	return 0;
}

static void say_forbidden(struct attach *attach)
{
	if (attach->forbidden)
		notice("%zu threads are left out, the last for this reason: %s", attach->forbidden,
		       attach->refusal.message);
	attach->forbidden = 0;
}

static void finish_if_complete(struct attach *attach)
{
	if (attach->forking.count)
		return;
	notice_verbose("attached to %zu threads of %zu processes", attach->opened,
		       attach->target->pid_count);
	forget_threads(attach);
}

static int check_outcome(const struct attach *attach, struct error *err)
{
	const struct target *target = attach->target;

	if (!attach->opened && attach->forbidden) {
		*err = attach->refusal;
		return -err->code;
	}
	if (!attach->opened && target->by_user)
		return error_plain(err, ESRCH, "user %u has no running process", target->user);
	if (!attach->opened)
		return error_plain(err, ESRCH, "process %d has exited",
				   target->chosen.items[0].pid);
	return 0;
}

int attach_start(struct sites *sites, struct target *target, const struct thread_list *listed,
		 struct attach **ret, struct error *err)
{
	static const struct stage_ops ops = { .records = on_records };
	struct attach *attach = *ret = calloc(1, sizeof(*attach));

	if (!attach)
		return error_no_memory(err);
	attach->stage.ops = &ops;
	attach->sites = sites;
	attach->target = target;
	/* A CPU that comes online adds a ring. */
	attach->positions = calloc(sites->rings->count + CPUSET_MAX, sizeof(*attach->positions));
	attach->scratch = malloc(sizeof(*attach->scratch));
	if (!attach->positions || !attach->scratch)
		return error_no_memory(err);
	/* These were all there before the first open, so none of them has inherited anything. */
	TRY(open_doubtful(attach, listed, false, err));
	if (target->inherit)
		TRY(catch_up(attach, true, err));
	TRY(check_outcome(attach, err));
	say_forbidden(attach);
	finish_if_complete(attach);
	return 0;
}

struct stage *attach_stage(struct attach *attach)
{
	return &attach->stage;
}

/* A late child is found within a quarter of the time that its fork took. */
uint64_t attach_next_look(const struct attach *attach)
{
	if (!attach->forking.count)
		return 0;
	return MAX(FORK_USUAL, (clock_ns(CLOCK_MONOTONIC) - attach->last_progress) / 4);
}

static int open_late_children(struct attach *attach, struct error *err)
{
	struct thread_list *doubtful = &attach->doubtful;
	size_t kept = 0;

	TRY(shorten_forking(attach, err));
	for (size_t i = 0; i < doubtful->count; i++) {
		struct thread_id id = doubtful->items[i];
		const struct attach_thread *thread =
			hashmap_get(&attach->threads, (uint64_t)id.tid);

		if (thread->coverage != COVERAGE_DOUBTFUL)
			continue;
		doubtful->items[kept++] = id;
		notice("thread %d may have been begun before lrec had attached to its parent, so "
		       "its first moments, and what it started in them, may be missing",
		       id.tid);
	}
	doubtful->count = kept;
	/* Where its FORK record was lost, only /proc shows a child. */
	if (!attach->doubtful.count && (attach->forking.count || !attach->lost_records))
		return 0;
	if (attach->late_rounds++ < LATE_ROUNDS_MAX)
		return catch_up(attach, false, err);
	give_up(attach);
	return 0;
}

void attach_continue(struct attach *attach)
{
	struct error err;

	if (!attach->forking.count)
		return;
	if (open_late_children(attach, &err) < 0) {
		notice("threads born during the attach may be missed: %s", err.message);
		attach->forking.count = 0;
	}
	say_forbidden(attach);
	finish_if_complete(attach);
}

/* A thread that is born during the attach inherits all of its parent's events, some or none, and
 * the kernel does not say which. But a thread forks serially. Once its own events are open, only
 * the first fork to finish can have begun too early; its later children, and all of theirs, are
 * covered. Every other thread is opened too, and the id stage drops what is then written twice. */
#include "recorder/counters/attach.h"

#include "common/notice.h"
#include "common/record.h"

#define PASSES_MAX 200

/* A fork that began before its parent's opens shows nowhere until it finishes. */
#define FORK_GRACE_US 3000

enum coverage {
	COVERAGE_DOUBTFUL,
	COVERAGE_INHERITED,
	COVERAGE_OPENED, /* or found to be gone, or forbidden */
};

struct attach_thread {
	enum coverage coverage;
	uint64_t first_fork; /* the time of the earliest fork seen since its opens, or 0 */
};

struct attach {
	struct sites *sites;
	struct target *target;
	struct hashmap threads;      /* tid -> struct attach_thread */
	struct hashmap processes;    /* the pids in the target's list */
	struct thread_list doubtful; /* children reported since the last pass */
	uint64_t *positions;         /* how far each ring has been looked at */
	struct ring_scratch *scratch;
	size_t opened, forbidden;
	struct error refusal; /* of the last forbidden thread */
};

static void attach_done(struct attach *attach)
{
	hashmap_for_each(slot, &attach->threads)
		free(slot->value);
	hashmap_done(&attach->threads);
	hashmap_done(&attach->processes);
	thread_list_done(&attach->doubtful);
	free(attach->positions);
	free(attach->scratch);
}

/* A thread that was not known is doubtful. Returns NULL without memory. */
static struct attach_thread *find_thread(struct attach *attach, pid_t tid)
{
	struct attach_thread *thread = hashmap_get(&attach->threads, (uint64_t)tid);

	if (thread)
		return thread;
	thread = calloc(1, sizeof(*thread));
	if (thread && hashmap_put(&attach->threads, (uint64_t)tid, thread) < 0)
		free(TAKE(thread));
	return thread;
}

/* Rings are looked at one after another, so forks are seen out of order. That can only put a
 * covered child in doubt, never the reverse. */
static int note_fork(struct attach *attach, const struct task_record *fork)
{
	struct attach_thread *parent = hashmap_get(&attach->threads, fork->ptid);
	bool covered = parent && parent->coverage == COVERAGE_INHERITED;

	/* It is known if the parent has the events twice, or if /proc showed it first. */
	if (!fork->tid || hashmap_get(&attach->threads, fork->tid))
		return 0;
	if (parent && parent->coverage == COVERAGE_OPENED) {
		covered = parent->first_fork && parent->first_fork < fork->time;
		if (!covered)
			parent->first_fork = fork->time;
	}

	struct attach_thread *child = find_thread(attach, (pid_t)fork->tid);

	if (!child)
		return -ENOMEM;
	if (!covered)
		return thread_list_add(&attach->doubtful, (pid_t)fork->pid, (pid_t)fork->tid);
	child->coverage = COVERAGE_INHERITED;
	return 0;
}

/* The records stay in the rings, for the first drain. */
static int look_for_forks(struct attach *attach, struct error *err)
{
	const struct ring_set *set = attach->sites->rings;

	for (size_t i = 0; attach->target->inherit && i < set->count; i++) {
		uint64_t head = ring_head(&set->items[i]);

		while (attach->positions[i] < head) {
			const struct perf_event_header *record = ring_record(
				&set->items[i], attach->positions[i], head, attach->scratch);

			if (!record)
				return error_plain(err, EBADMSG, "a ring holds a broken record");
			attach->positions[i] += record->size;
			if (record->type == PERF_RECORD_FORK &&
			    note_fork(attach, (const struct task_record *)record) < 0)
				return error_no_memory(err);
		}
	}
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
		TRY(open_thread(attach, list->items[i], late, err));
		/* Forks up to here overlapped the opens, and prove nothing. */
		TRY(look_for_forks(attach, err));
		thread->coverage = COVERAGE_OPENED;
	}
	return 1;
}

/* Returns whether it found a thread to open. */
static int rescan(struct attach *attach, struct error *err)
{
	AUTO(thread_list_done) struct thread_list list = { 0 };

	/* In this order, nearly every listed thread that has a FORK record has had it seen. */
	TRY(target_list_threads(attach->target, &list, err));
	TRY(look_for_forks(attach, err));
	for (size_t i = 0; i < attach->doubtful.count; i++) {
		struct thread_id id = attach->doubtful.items[i];

		if (thread_list_add(&list, id.pid, id.tid) < 0)
			return error_no_memory(err);
	}
	attach->doubtful.count = 0;
	return open_doubtful(attach, &list, true, err);
}

static int catch_up(struct attach *attach, struct error *err)
{
	bool waited = false;

	for (int pass = 0; pass < PASSES_MAX; pass++) {
		int found = rescan(attach, err);

		if (found < 0 || (!found && waited))
			return found;
		if (!found)
			usleep(FORK_GRACE_US);
		waited = !found;
	}
	notice("threads are being created faster than lrec can attach to them, so some may be "
	       "missed; a larger -m helps");
	return 0;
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
	if (attach->forbidden)
		notice("%zu threads are left out, the last for this reason: %s", attach->forbidden,
		       attach->refusal.message);
	notice_verbose("attached to %zu threads of %zu processes", attach->opened,
		       target->pid_count);
	return 0;
}

int attach_threads(struct sites *sites, struct target *target, const struct thread_list *listed,
		   struct error *err)
{
	AUTO(attach_done) struct attach attach = { sites, target };

	attach.positions = calloc(sites->rings->count + 1, sizeof(*attach.positions));
	attach.scratch = malloc(sizeof(*attach.scratch));
	if (!attach.positions || !attach.scratch)
		return error_no_memory(err);
	/* These were all there before the first open, so none of them has inherited anything. */
	TRY(open_doubtful(&attach, listed, false, err));
	if (target->inherit)
		TRY(catch_up(&attach, err));
	return check_outcome(&attach, err);
}

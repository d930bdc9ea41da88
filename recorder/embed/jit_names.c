#include "recorder/embed/jit_names.h"

#include <inttypes.h>

#include "common/units.h"
#include "recorder/symbols/jit_map.h"

#define RUNS_MAX 16384
#define ANCESTORS_MAX 16
#define READ_EVERY_NS (1500 * NS_PER_MS) /* where checkpoints do not ask for it sooner */
#define LINGER_NS NS_PER_SEC             /* samples may follow an EXIT */

struct jit_run {
	uint32_t pid, number;
	struct jit_run *parent;
	unsigned depth, children;
	struct touches touches;
	uint64_t read_at, exited_at;
	bool sampled, replaced;
	bool wants_reading, wants_all, was_read; /* since its last sample */
	bool reading, holds, had_map;
	int complained_of;
	size_t bytes;

	/* These are the worker's while it is `reading`. */
	struct job job;
	struct naming *naming;
	struct jit_map map;
	uint64_t cap;
	int located, rc; /* the first is 1 until it is tried */
};

static struct jit_run *add_run(struct jit_names *jit, uint32_t pid)
{
	AUTO_FREE struct jit_run *run = jit->runs.count < RUNS_MAX ? malloc(sizeof(*run)) : NULL;

	if (!run || hashmap_put(&jit->runs, ++jit->run_count, run) < 0) {
		jit->naming->stats.left_out++;
		return NULL;
	}
	*run = (struct jit_run){ pid, jit->run_count, .naming = jit->naming, .map = JIT_MAP_INIT,
				 .located = 1 };
	run->replaced = shortage_note(hashmap_put(&jit->by_pid, pid, run)) < 0;
	return TAKE(run);
}

bool jit_names_meet(struct jit_names *jit, uint32_t pid)
{
	return !hashmap_get(&jit->by_pid, pid) && add_run(jit, pid);
}

void jit_names_begin(struct jit_names *jit, uint32_t pid, uint32_t parent)
{
	struct jit_run *before = hashmap_remove(&jit->by_pid, pid);
	struct jit_run *maker = parent ? hashmap_get(&jit->by_pid, parent) : NULL;
	struct jit_run *run = maker && maker->depth < ANCESTORS_MAX ? add_run(jit, pid) : NULL;

	if (before)
		before->replaced = true;
	if (run) {
		run->parent = maker;
		run->depth = maker->depth + 1;
		maker->children++;
	}
}

static struct kept_table *table_of(const struct jit_run *run, uint64_t flags, uint64_t time)
{
	return kept_table(&run->naming->kept,
			  (struct name_table_head){ NAMES_OF_JIT, run->pid, flags }, time);
}

struct jit_run *jit_names_enter(struct jit_names *jit, uint32_t pid, uint64_t time)
{
	struct jit_run *run = hashmap_get(&jit->by_pid, pid) ?: add_run(jit, pid);
	struct kept_names *kept = &jit->naming->kept;

	if (!run)
		return NULL;

	struct kept_table *earlier = run->sampled ? NULL : kept_find_table(kept, NAMES_OF_JIT, pid);

	/* From now on, no name of the pid's last holder counts. */
	if (earlier)
		kept_add(kept, earlier,
			 &(struct section_entry){ 0, INT64_MAX, (uint64_t)run->number << 32, time,
						  .name = "" },
			 earlier->needed_at);
	table_of(run, 0, time);
	run->sampled = true;
	run->was_read = false;
	for (struct jit_run *maker = run; maker; maker = maker->parent)
		maker->wants_reading = true;
	return run;
}

void jit_names_touch(struct jit_names *jit, struct jit_run *run, uint64_t address, bool inherited,
		     uint64_t time)
{
	naming_defer(jit->naming, &run->touches,
		     &(struct touch){ address, time, time, .inherited = inherited });
}

static void run_read(struct job *job)
{
	struct jit_run *run = CONTAINER_OF(job, struct jit_run, job);

	if (run->located > 0)
		run->located = jit_map_locate(&run->map, run->pid);
	run->rc = run->located < 0 ? run->located : jit_map_update(&run->map, run->cap);
}

static void count_bytes(struct jit_run *run, size_t bytes)
{
	run->naming->jit_bytes += bytes - run->bytes;
	run->bytes = bytes;
}

static void finish_read(struct job *job)
{
	struct jit_run *run = CONTAINER_OF(job, struct jit_run, job);
	struct naming *naming = run->naming;

	run->reading = false;
	count_bytes(run, code_list_bytes(&run->map.code) + run->map.partial.size);
	naming->stats.maps_read += !run->rc && run->cap && !run->had_map;
	run->had_map |= !run->rc && run->cap;
	if (run->located < 0) {
		naming->holders--;
		run->holds = false;
	}
}

static void begin_read(struct jit_run *run)
{
	struct naming *naming = run->naming;
	uint64_t others = naming->jit_bytes - run->bytes, share = naming->memory_cap / 2;
	bool needed = run->wants_reading;

	run->wants_reading = false;
	run->read_at = naming->now;
	if (!run->holds && !naming_may_hold(naming, needed)) {
		naming->stats.left_out += needed;
		return;
	}
	naming->holders += !run->holds;
	run->holds = run->reading = true;
	/* Until a sample needs the map, it is only opened. Reading one that was too large again and
	 * again would be of no use. */
	run->cap = needed && run->complained_of != -EFBIG
			   ? MIN(share / 2, share - MIN(others, share))
			   : 0;
	run->job = (struct job){ run_read, finish_read };
	worker_submit(naming->files, &run->job);
}

static bool is_ready(const struct jit_run *run)
{
	for (; run; run = run->parent)
		if (run->reading || run->wants_reading)
			return false;
	return true;
}

static void run_free(struct jit_run *run)
{
	count_bytes(run, 0);
	run->naming->holders -= run->holds;
	naming_close(run->naming, &run->map.fd);
	naming_close(run->naming, &run->map.folder);
	jit_map_done(&run->map);
	touches_done(&run->touches);
	free(run);
}

struct jit_pass {
	struct jit_names *jit;
	enum jit_reading when;
	bool begun;
};

static bool has_ended(const struct jit_names *jit, struct jit_run *run)
{
	const struct process *process = task_table_process(jit->tasks, run->pid);

	if (!run->exited_at && (!process || (process->leader.exited && process_has_ended(process))))
		run->exited_at = jit->naming->now;
	return run->replaced || (run->exited_at && jit->naming->now - run->exited_at >= LINGER_NS);
}

/* Returns whether the run is still needed. */
static bool tend_run(void *context, void *value)
{
	struct jit_pass *pass = context;
	struct jit_names *jit = pass->jit;
	struct jit_run *run = value;
	bool ended = has_ended(jit, run);

	if (run->reading)
		return true;
	if (ended && !run->children &&
	    (!run->touches.count || (run->was_read && run->read_at > run->exited_at))) {
		if (!run->replaced)
			hashmap_remove(&jit->by_pid, run->pid);
		if (run->parent)
			run->parent->children--;
		run_free(run);
		return false;
	}
	/* A JVM writes its map as it ends. */
	run->wants_all |= run->exited_at != 0;
	if (run->touches.count && (pass->when == JIT_NOW_AGAIN || (ended && !run->children))) {
		run->wants_reading = run->wants_all = true;
		run->was_read = false;
	}
	if (run->located < 0) {
		run->wants_reading = false;
		run->read_at = jit->naming->now;
	} else if (run->wants_reading ? pass->when || ended || run->located > 0 || !run->cap ||
						jit->naming->now - run->read_at > READ_EVERY_NS
				      : run->located > 0) {
		begin_read(run);
	}
	pass->begun |= run->reading;
	return true;
}

bool jit_names_read(struct jit_names *jit, enum jit_reading when)
{
	struct jit_pass pass = { jit, when };

	hashmap_filter(&jit->runs, tend_run, &pass);
	return pass.begun;
}

/* Returns whether the address is still without a name. */
static bool look_up(void *context, struct touch *touch)
{
	struct jit_run *run = context;
	const struct jit_run *maker = run;

	if (touch->looked_up && !run->wants_all)
		return true;
	touch->looked_up = true;
	for (; maker; maker = touch->inherited ? maker->parent : NULL) {
		struct code_match match = code_list_find(&maker->map.code, touch->position, 0);

		if (!match.name)
			continue;

		/* A process's own lines stand above its ancestors'. */
		uint64_t order = (uint64_t)run->number << 32 |
				 (maker == run ? UINT32_C(1) << 31 : 0) |
				 (match.entry->order & INT32_MAX);
		struct section_entry entry = {
			match.entry->start, MIN(match.entry->end - match.entry->start, INT64_MAX),
			order, touch->first, .name = match.name
		};

		kept_add(&run->naming->kept, table_of(run, JIT_HAS_MAP, touch->last), &entry,
			 touch->last);
		return false;
	}
	return true;
}

static void complain(struct jit_run *run)
{
	struct naming *naming = run->naming;

	if (!run->rc || run->rc == -ENOENT || run->rc == -ESRCH || run->complained_of == run->rc)
		return;
	run->complained_of = run->rc;
	naming->stats.maps_refused++;
	if (run->located < 0)
		notice_at(naming_complaint(naming),
			  "the JIT map of pid %" PRIu32 " cannot be looked for: %s", run->pid,
			  strerror(-run->rc));
	else
		notice_at(naming_complaint(naming),
			  "/tmp/perf-%" PRIu32 ".map of pid %" PRIu32
			  " is not embedded, since %s%s",
			  run->map.inner_pid, run->pid, jit_map_refusal(run->rc),
			  run->rc == -EFBIG
				  ? "; one may take a quarter of --embed-memory, and all a half"
				  : "");
}

void jit_names_resolve(struct jit_names *jit)
{
	hashmap_for_each(slot, &jit->runs) {
		struct jit_run *run = slot->value;

		if (!run->sampled || run->was_read || !is_ready(run))
			continue;
		complain(run);
		if (kept_find_table(&jit->naming->kept, NAMES_OF_JIT, run->pid))
			table_of(run,
				 (run->had_map ? JIT_HAS_MAP : 0) |
					 (run->map.contained ? JIT_CONTAINED : 0),
				 0);
		touches_filter(&run->touches, look_up, run);
		run->was_read = true;
		run->wants_all = false;
	}
}

void jit_names_forget(struct jit_names *jit, uint64_t before)
{
	hashmap_for_each(slot, &jit->runs)
		touches_forget(&((struct jit_run *)slot->value)->touches, before);
}

void jit_names_done(struct jit_names *jit)
{
	hashmap_for_each(slot, &jit->runs)
		run_free(slot->value);
	hashmap_done(&jit->runs);
	hashmap_done(&jit->by_pid);
}

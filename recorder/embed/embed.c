#include "recorder/embed/embed.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "common/appendix.h"
#include "common/units.h"
#include "recorder/embed/exec_watch.h"
#include "recorder/embed/helper.h"
#include "recorder/embed/image_names.h"
#include "recorder/embed/jit_names.h"
#include "recorder/embed/kernel_names.h"
#include "recorder/images/id_cache.h"
#include "recorder/stacks/unwind_tasks.h"
#include "recorder/tasks/timeline.h"

#define FILE_THREADS 4
#define PARSER_THREADS 3
#define CLOSER_THREADS 2
#define HOLDERS_MAX 1024
#define QUEUE_CAP (8 * MIB)

#define LOOK_NS (30 * NS_PER_MS)       /* the least between drains that are asked for */
#define BLIND_LOOK_NS (50 * NS_PER_MS) /* where nothing tells of an exec */
#define CALM_NS NS_PER_SEC
#define TIDY_NS (60 * NS_PER_SEC)
#define DELAY_MAX_NS NS_PER_SEC
#define CHECKPOINT_WAIT_MS 10
#define FILE_END_WAIT_MS 100
#define FLUSH_WAIT_MS 6000

struct embed {
	struct stage stage;
	struct embed_setup setup;
	struct buf cache_folder;
	struct timeline queue;
	struct unwind_tasks tasks;
	uint64_t horizon;

	struct naming naming;
	struct image_names images;
	struct kernel_names kernel;
	struct jit_names jit;
	uint64_t said_left_out;

	/* Times on CLOCK_MONOTONIC. */
	struct exec_watch *execs; /* or NULL */
	uint64_t stirred_at;      /* a process last began or met new code */
	uint64_t due, delayed_since, tidied_at;
};

/* Where the last address of a sample lay, since callers tend to share a mapping. */
struct sample_walk {
	const struct process *process;
	uint32_t pid;
	uint64_t time;
	const struct mapping *mapping;
	struct image_site *site;
	struct jit_run *run;
	bool is_jit_code;
};

static struct embed *embed_of(struct stage *stage)
{
	return CONTAINER_OF(stage, struct embed, stage);
}

static bool is_anonymous(const struct mapping *mapping)
{
	return mapping->file->anonymous ||
	       !strncmp(mapping->file->path, "[anon:", strlen("[anon:"));
}

/* The vDSO of a 32-bit program is not lrec's. */
static bool is_image(const struct mapping *mapping)
{
	const char *path = mapping->file->path;

	return !is_anonymous(mapping) &&
	       (*path == '/' || (!strcmp(path, VDSO_PATH) && mapping->end > UINT32_MAX));
}

static bool enter_mapping(struct embed *embed, struct sample_walk *walk, uint64_t address)
{
	const struct mapping *mapping = walk->mapping;

	if (mapping && address >= mapping->start && address < mapping->end)
		return true;
	mapping = walk->mapping = walk->process ? space_find(walk->process->space, address) : NULL;
	if (!mapping)
		return false;

	bool is_code = mapping->prot & PROT_EXEC;

	walk->site = is_code && is_image(mapping)
			     ? image_names_enter(&embed->images, walk->pid, mapping, walk->time)
			     : NULL;
	walk->is_jit_code = walk->site ? image_site_may_be_jit_code(walk->site)
				       : is_code && is_anonymous(mapping);
	if (walk->is_jit_code && !walk->run)
		walk->run = jit_names_enter(&embed->jit, walk->pid, walk->time);
	return true;
}

static void touch(struct embed *embed, struct sample_walk *walk, uint64_t context, uint64_t address,
		  bool is_caller)
{
	struct touch place = { address, walk->time, walk->time, is_caller };

	if (context == PERF_CONTEXT_KERNEL)
		kernel_names_touch(&embed->kernel, &place);
	place.is_return &= !embed->setup.unwound;
	if (context != PERF_CONTEXT_USER || !enter_mapping(embed, walk, address - place.is_return))
		return;
	place.position += walk->mapping->offset - walk->mapping->start;
	if (walk->site)
		image_names_touch(&embed->images, walk->site, &place);
	if (walk->is_jit_code && walk->run)
		jit_names_touch(&embed->jit, walk->run, address - place.is_return,
				walk->mapping->pid != walk->pid, walk->time);
}

static void take_sample(struct embed *embed, const struct schema_event *event,
			const struct perf_event_header *record)
{
	uint64_t context = record_context(record);
	struct sample sample;
	bool is_caller = false;

	if (sample_parse(event, record, &sample) < 0)
		return;

	struct sample_walk walk = { task_table_process(&embed->tasks.table, sample.origin.pid),
				    sample.origin.pid, sample.origin.time };

	touch(embed, &walk, context, sample.ip, false);

	bool is_unmapped = context == PERF_CONTEXT_USER && !walk.mapping;

	for (size_t i = 0; i < sample.chain_length; i++) {
		uint64_t entry = sample.chain[i];

		if (entry >= PERF_CONTEXT_MAX)
			context = entry;
		else if (entry && (is_caller || entry != sample.ip))
			touch(embed, &walk, context, entry, is_caller);
		is_caller = entry < PERF_CONTEXT_MAX;
	}
	if (is_unmapped)
		unwind_tasks_rescan(&embed->tasks, &sample.origin, embed->naming.files);
}

/* Takes hold of what a later sample may need. */
static void meet_mapping(struct embed *embed, const struct mmap_record *record)
{
	const struct process *process = task_table_process(&embed->tasks.table, record->pid);
	const struct mapping *mapping = process ? space_find(process->space, record->start) : NULL;
	bool is_new = false;

	if (!mapping || !(mapping->prot & PROT_EXEC))
		return;
	if (is_image(mapping))
		is_new = image_names_meet(&embed->images, record->pid, mapping);
	/* No loader maps a file shared or writable. */
	if (is_anonymous(mapping) || (mapping->prot & PROT_WRITE) || (mapping->flags & MAP_SHARED))
		is_new |= jit_names_meet(&embed->jit, record->pid);
	if (is_new)
		embed->stirred_at = embed->naming.now;
}

static int apply(struct embed *embed, const struct perf_event_header *record, struct error *err)
{
	const struct task_record *fork = (const void *)record;

	TRY(unwind_tasks_apply(&embed->tasks, record, err));
	if (record_is_exec(record))
		jit_names_begin(&embed->jit, task_record_pid(record), 0);
	else if (record->type == PERF_RECORD_FORK && fork->pid == fork->tid)
		jit_names_begin(&embed->jit, fork->pid, fork->ppid);
	else if (record->type == PERF_RECORD_MMAP || record->type == PERF_RECORD_MMAP2)
		meet_mapping(embed, (const void *)record);
	return 0;
}

static void collect(struct embed *embed)
{
	embed->naming.now = clock_ns(CLOCK_MONOTONIC);
	worker_collect(embed->naming.files);
	worker_collect(embed->naming.parsers);
	worker_collect(embed->naming.closers);
	jit_names_resolve(&embed->jit);
}

static int advance(struct embed *embed, uint64_t horizon, struct error *err)
{
	size_t count = timeline_sort(&embed->queue, horizon);

	collect(embed);
	for (size_t i = 0; i < count; i++) {
		const struct perf_event_header *record = timeline_record(&embed->queue, i);

		if (record->type == PERF_RECORD_SAMPLE)
			take_sample(embed, record_event(embed->setup.schema, record), record);
		else
			TRY(apply(embed, record, err));
	}
	return timeline_drop(&embed->queue, count) < 0 ? error_no_memory(err) : 0;
}

/* Samples past the horizon are in the file already. They are taken again in their turn. */
static void peek(struct embed *embed)
{
	collect(embed);
	for (size_t i = 0; i < embed->queue.count; i++) {
		const struct perf_event_header *record = timeline_record(&embed->queue, i);

		if (record->type == PERF_RECORD_SAMPLE)
			take_sample(embed, record_event(embed->setup.schema, record), record);
	}
}

static int embed_records(struct stage *stage, const void *data, size_t size, struct error *err)
{
	struct embed *embed = embed_of(stage);
	bool had_exec = false;

	record_for_each(record, data, size) {
		const struct schema_event *event = record_event(embed->setup.schema, record);

		if (!event ||
		    (record->type != PERF_RECORD_SAMPLE && !task_table_takes(event, record)))
			continue;
		had_exec |= record_is_exec(record);
		if (timeline_add(&embed->queue, record, record_time(event, record)) < 0)
			return error_no_memory(err);
	}
	if (had_exec)
		embed->stirred_at = clock_ns(CLOCK_MONOTONIC);
	if (timeline_bytes(&embed->queue) > QUEUE_CAP)
		TRY(advance(embed, UINT64_MAX, err));
	return stage_records(stage->next, data, size, err);
}

/* Returns whether names are about to come. */
static bool tend(struct embed *embed, bool urgent)
{
	bool busy = kernel_names_tend(&embed->kernel, urgent);

	return image_names_tend(&embed->images, urgent) || busy;
}

/* After an exec, drains come ever further apart. So a process is seen with all that it mapped in
 * the first two thirds of its life. */
static void plan_look(struct embed *embed)
{
	uint64_t now = embed->naming.now, calm = now - MIN(now, embed->stirred_at);
	uint64_t wait = MAX(LOOK_NS, calm / 2);

	if (!embed->execs) {
		embed->due = now + MIN(wait, BLIND_LOOK_NS);
		return;
	}
	embed->due = calm < CALM_NS ? now + wait : UINT64_MAX;
	exec_watch_tend(embed->execs, wait > LOOK_NS);
}

static int embed_round(struct stage *stage, uint64_t horizon, struct error *err)
{
	struct embed *embed = embed_of(stage);

	embed->horizon = MAX(embed->horizon, horizon);
	TRY(advance(embed, embed->horizon + (embed->horizon < UINT64_MAX), err));
	tend(embed, false);
	jit_names_read(&embed->jit, JIT_WHEN_DUE);
	plan_look(embed);
	if (embed->naming.now - embed->tidied_at > TIDY_NS) {
		embed->tidied_at = embed->naming.now;
		image_names_forget(&embed->images, 0);
	}
	return stage_round(stage->next, horizon, err);
}

/* Waits until no job is left, or with `for_all` false, none that is worth it. */
static void wait_for_names(struct embed *embed, int wait_ms, bool for_all)
{
	struct naming *naming = &embed->naming;
	uint64_t deadline = naming->now + (uint64_t)wait_ms * NS_PER_MS;
	struct pollfd fds[] = { { worker_fd(naming->files), POLLIN },
				{ worker_fd(naming->parsers), POLLIN } };

	jit_names_read(&embed->jit, JIT_NOW_AGAIN);
	for (;;) {
		bool busy = tend(embed, true) || worker_pending(naming->files) ||
			    (for_all && worker_pending(naming->parsers));

		if (!busy || naming->now >= deadline)
			break;
		poll(fds, ARRAY_SIZE(fds), (int)((deadline - naming->now) / NS_PER_MS) + 1);
		collect(embed);
	}
	jit_names_resolve(&embed->jit);
}

static int embed_flush(struct stage *stage, struct error *err)
{
	TRY(advance(embed_of(stage), UINT64_MAX, err));
	wait_for_names(embed_of(stage), FLUSH_WAIT_MS, true);
	return stage_flush(stage->next, err);
}

bool embed_wants_time(struct embed *embed, bool file_ends)
{
	peek(embed);

	uint64_t now = embed->naming.now;

	if (!tend(embed, file_ends)) {
		embed->delayed_since = 0;
		return false;
	}
	embed->delayed_since = embed->delayed_since ?: now;
	if (now - embed->delayed_since >= DELAY_MAX_NS)
		return false;
	embed->due = MIN(embed->due, now + LOOK_NS);
	return true;
}

bool embed_features(struct embed *embed, struct features *features, bool file_ends)
{
	struct kept_names *kept = &embed->naming.kept;

	embed->delayed_since = 0;
	peek(embed);
	if (file_ends) {
		wait_for_names(embed, FILE_END_WAIT_MS, false);
		image_names_complain(&embed->images);
	} else {
		/* What a map has gained takes microseconds to read. */
		if (jit_names_read(&embed->jit, JIT_NOW))
			worker_wait(embed->naming.files, CHECKPOINT_WAIT_MS);
		jit_names_resolve(&embed->jit);
	}
	if (embed_stats(embed).left_out && !embed->said_left_out++)
		notice("some names are not embedded, since there are too many; shorter segments "
		       "need fewer, and 'ulimit -n' bounds the files held open");
	if (!kept_update_section(kept, file_ends))
		return false;

	struct buf *body = appendix_begin(features, APPENDIX_SYMBOLS);

	buf_add(body, kept->section.data, kept->section.size);
	body->failed |= kept->section.failed;
	return true;
}

void embed_forget(struct embed *embed, uint64_t before)
{
	kept_forget(&embed->naming.kept, before);
	image_names_forget(&embed->images, before);
	image_names_retry(&embed->images);
	jit_names_forget(&embed->jit, before);
}

static int check_events(const struct schema *schema, struct error *err)
{
	for (size_t i = 0; i < schema->count; i++) {
		const struct schema_event *event = schema->events[i];

		if (!event->time_at || !event->tid_at || !event->trailer_time_back)
			return error_usage(
				err, "--embed-symbols needs a time and a pid in the samples of %s",
				event->name);
		if (event->attr.perf.sample_type & PERF_SAMPLE_STACK_USER)
			return error_usage(
				err, "--embed-symbols cannot name the callers in copies of stacks, "
				     "which take the binaries to unwind: use --call-graph unwind");
	}
	return 0;
}

/* Half of the descriptors that are left stay free for the capture itself. */
static size_t count_holders(int newest_fd)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	return MIN((limit.rlim_cur - MIN(limit.rlim_cur, (rlim_t)newest_fd)) / 4, HOLDERS_MAX);
}

static int start(struct embed *embed, struct error *err)
{
	const struct embed_setup *setup = &embed->setup;
	struct naming *naming = &embed->naming;

	TRY(check_events(setup->schema, err));
	TRY(helper_check(err));
	embed->execs = exec_watch_new(&setup->target->online);
	TRY(worker_new_pool("lrec-open", FILE_THREADS, &naming->files, err));
	TRY(worker_new_pool("lrec-close", CLOSER_THREADS, &naming->closers, err));
	TRY(worker_new_pool("lrec-names", PARSER_THREADS, &naming->parsers, err));
	naming->memory_cap = setup->memory_cap;
	naming->holders_max = count_holders(worker_fd(naming->parsers));
	embed->tidied_at = embed->stirred_at = naming->now = clock_ns(CLOCK_MONOTONIC);
	embed->images.cache = id_cache_folder(&embed->cache_folder, setup->cache_folder);
	for (size_t i = 0; i < setup->schema->count; i++)
		embed->kernel.with_bpf |= setup->schema->events[i]->attr.perf.ksymbol;
	return embed->cache_folder.failed ? error_no_memory(err) : 0;
}

int embed_new(const struct embed_setup *setup, struct embed **ret, struct error *err)
{
	static const struct stage_ops ops = { embed_records, embed_round, embed_flush };
	struct embed *embed = calloc(1, sizeof(*embed));

	if (!embed)
		return error_no_memory(err);
	embed->stage.ops = &ops;
	embed->setup = *setup;
	unwind_tasks_init(&embed->tasks, setup->schema);
	embed->tasks.table.keep_old_image = true;
	embed->tasks.table.children_unseen =
		setup->target->kind != TARGET_CPUS && !setup->target->inherit;
	embed->images =
		(struct image_names){ &embed->naming, .started_at = clock_ns(CLOCK_REALTIME) };
	embed->kernel.naming = &embed->naming;
	embed->jit = (struct jit_names){ &embed->naming, &embed->tasks.table };

	int rc = start(embed, err);

	if (rc < 0)
		embed_free(embed);
	else
		*ret = embed;
	return rc;
}

static bool is_idle(struct worker *worker)
{
	return !worker || worker_wait(worker, FILE_END_WAIT_MS);
}

void embed_free(struct embed *embed)
{
	if (!embed)
		return;
	exec_watch_free(TAKE(embed->execs));
	/* A worker that is stuck is left behind, with all that its job may lead to. */
	if (!is_idle(embed->naming.files) || !is_idle(embed->naming.parsers))
		return;
	worker_free(embed->naming.files);
	worker_free(embed->naming.parsers);
	image_names_done(&embed->images);
	kernel_names_done(&embed->kernel);
	jit_names_done(&embed->jit);
	if (embed->naming.closers && worker_wait(embed->naming.closers, FLUSH_WAIT_MS))
		worker_free(embed->naming.closers);
	kept_done(&embed->naming.kept);
	unwind_tasks_done(&embed->tasks);
	timeline_done(&embed->queue);
	buf_done(&embed->cache_folder);
	free(embed);
}

struct stage *embed_stage(struct embed *embed)
{
	return &embed->stage;
}

struct stage *embed_preloader(struct embed *embed, struct stage *next)
{
	embed->tasks.preloader.next = next;
	return &embed->tasks.preloader;
}

void embed_lost(struct embed *embed)
{
	unwind_tasks_lost(&embed->tasks, embed->horizon);
}

int embed_fd(const struct embed *embed)
{
	return embed->execs ? exec_watch_fd(embed->execs) : -1;
}

uint64_t embed_due(const struct embed *embed)
{
	return embed->due;
}

struct embed_stats embed_stats(const struct embed *embed)
{
	struct embed_stats stats = embed->naming.stats;

	stats.left_out += embed->naming.kept.left_out;
	return stats;
}

void embed_report(const struct embed *embed)
{
	const struct naming *naming = &embed->naming;

	notice("the last file carries %s names, in %s", format_count(naming->kept.count).text,
	       format_size(naming->kept.section.size).text);
	if (naming->stats.images_unnamed || naming->stats.maps_refused)
		notice("images whose names are not embedded: %s, and JIT maps: %s%s",
		       format_count(naming->stats.images_unnamed).text,
		       format_count(naming->stats.maps_refused).text,
		       naming->complaints > COMPLAINTS_SAID ? "; -v names them all" : "");
}

json_t *embed_summary(const struct embed *embed)
{
	struct embed_stats stats = embed_stats(embed);

	return json_pack("{so so so so so so so}", "names", json_count(embed->naming.kept.count),
			 "bytes", json_count(embed->naming.kept.section.size), "images_read",
			 json_count(stats.images_read), "images_unnamed",
			 json_count(stats.images_unnamed), "maps_read", json_count(stats.maps_read),
			 "maps_refused", json_count(stats.maps_refused), "left_out",
			 json_count(stats.left_out));
}

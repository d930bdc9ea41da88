#include "recorder/sideband/sideband.h"

#include <linux/capability.h>
#include <string.h>

#include "common/notice.h"
#include "common/units.h"
#include "recorder/host/privilege.h"
#include "recorder/host/proc.h"
#include "recorder/sideband/build_ids.h"
#include "recorder/sideband/preamble.h"
#include "recorder/sideband/refresh.h"

#define FLUSH_SCAN_MS 500
#define SETTLED_AFTER_NS (2 * NS_PER_SEC) /* without a new image */
#define PATHS_SAID 3
#define PATHS_LISTED 100

/* The stages, in their order, are head, pruner, preamble, build_ids and mute. Samples go straight
 * from the pruner to the last. */
struct sideband {
	struct sideband_setup setup;
	unsigned written;
	bool pruned;
	bool muted, hurried;
	bool tail; /* /proc is scanned at the end */
	struct kernel_text text;
	struct modules modules;
	struct buf cache_folder; /* empty without a cache */

	struct stage head;
	struct stage *pruner;
	struct preamble preamble;
	struct build_ids *build_ids; /* NULL with -B */
	struct stage mute;

	struct refresh refresh;
	uint64_t losses;       /* times that sideband was lost */
	struct buf unreadable; /* as in struct synth */
};

unsigned sideband_kinds_asked(const struct sideband_options *options)
{
	return sideband_kinds_written(options);
}

/* What any of the events asks for. */
struct requested {
	bool kernel, bpf, data_mappings, namespaces, cgroups;
	bool without_pids;
};

static struct requested requested_by(const struct schema *schema)
{
	struct requested requested = { 0 };

	for (size_t i = 0; i < schema->count; i++) {
		const struct schema_event *event = schema->events[i];
		const struct perf_event_attr *attr = &event->attr.perf;

		requested.kernel |= !attr->exclude_kernel && !schema_event_is_dummy(event);
		requested.bpf |= attr->bpf_event;
		requested.data_mappings |= attr->mmap_data;
		requested.namespaces |= attr->namespaces;
		requested.cgroups |= attr->cgroup;
		requested.without_pids |= !event->tid_at;
	}
	return requested;
}

static struct synth synth_settings(const struct sideband *sideband)
{
	struct requested requested = requested_by(sideband->setup.schema);

	/* The table needs forks even where they are not written. */
	return (struct synth){ .event = sideband->setup.schema->events[0],
			       .kinds = sideband->written | SIDEBAND_TASK,
			       .data_mappings = requested.data_mappings,
			       .namespaces = requested.namespaces };
}

/* Shares one scan of /proc between the unwinder and `next`, the pruner. Either may be NULL. */
struct scan_splitter {
	struct stage stage;
	struct stage *unwinder;
	bool without_mappings; /* for the pruner */
};

static int split_scan(struct stage *stage, const void *data, size_t size, struct error *err)
{
	const struct scan_splitter *splitter = CONTAINER_OF(stage, struct scan_splitter, stage);

	TRY(stage_records(splitter->unwinder, data, size, err));
	if (!splitter->without_mappings)
		return stage_records(stage->next, data, size, err);
	record_for_each(record, data, size)
		if (record->type != PERF_RECORD_MMAP2)
			TRY(stage_records(stage->next, record, record->size, err));
	return 0;
}

static int scan_tasks(struct sideband *sideband, bool for_file, struct stage *unwinder,
		      struct error *err)
{
	static const struct stage_ops ops = { .records = split_scan };
	const struct target *target = sideband->setup.target;
	unsigned left_out = sideband->setup.options->synth_left_out;
	struct scan_splitter splitter = { { &ops }, unwinder, left_out & SYNTH_MAPPINGS };
	AUTO(synth_done) struct synth synth = synth_settings(sideband);

	if (for_file && !(left_out & SYNTH_TASKS) && (sideband->written || synth.namespaces))
		splitter.stage.next = sideband->pruner;
	if (unwinder)
		synth.kinds |= SIDEBAND_MMAP;
	else if (!splitter.stage.next)
		return 0;
	else if (splitter.without_mappings)
		synth.kinds &= ~(unsigned)SIDEBAND_MMAP;
	synth.sink = &splitter.stage;
	if (target->kind == TARGET_CPUS)
		TRY(synth_all_processes(&synth, err));
	for (size_t i = 0; i < target->pid_count; i++) {
		synth_process(&synth, target->pids[i]);
		TRY(synth_flush(&synth, 0, err));
	}
	buf_clear(&sideband->unreadable);
	buf_add(&sideband->unreadable, synth.unreadable.data, synth.unreadable.size);
	return synth_flush(&synth, 0, err);
}

static void meet_pid_namespace(struct synth *synth)
{
	if (proc_in_child_pid_namespace()) {
		notice("lrec is in a pid namespace: every task outside it shows as pid 0, '%s', "
		       "with no user-space symbols; to tell them apart, record from the host "
		       "(docker run --pid=host)",
		       OUTSIDE_NAME);
		synth_comm(synth, 0, 0, OUTSIDE_NAME);
	}
	if (proc_is_foreign())
		notice("/proc is that of another pid namespace, so tasks that are already running "
		       "will have no names or symbols; mount this one's, as unshare --mount-proc "
		       "does");
}

int sideband_start(struct sideband *sideband, struct stage *unwinder, struct error *err)
{
	const struct target *target = sideband->setup.target;
	struct requested requested = requested_by(sideband->setup.schema);
	AUTO(synth_done) struct synth synth = synth_settings(sideband);

	synth.sink = sideband->pruner;
	TRY(preamble_write_kernel(&sideband->preamble, err));
	if (requested.kernel && requested.bpf && (sideband->written & SIDEBAND_MMAP))
		synth_bpf_symbols(&synth);
	if (requested.cgroups && !(sideband->setup.options->synth_left_out & SYNTH_CGROUPS))
		synth_cgroups(&synth);
	if (target->kind == TARGET_CPUS)
		meet_pid_namespace(&synth);
	if (target->kind == TARGET_COMMAND) {
		synth_comm(&synth, target->command, target->command, "perf-exec");
		synth_namespaces(&synth, target->command, target->command);
	}
	TRY(synth_flush(&synth, 0, err));
	if (target->kind == TARGET_COMMAND)
		return 0;
	TRY(scan_tasks(sideband, !sideband->tail, unwinder, err));
	if (sideband->build_ids && !sideband->tail && synth.event->trailer_time_back)
		build_ids_note_scan(sideband->build_ids);
	return 0;
}

static int head_round(struct stage *stage, uint64_t horizon, struct error *err)
{
	struct sideband *sideband = CONTAINER_OF(stage, struct sideband, head);

	TRY(refresh_finish(&sideband->refresh, 0, err));
	TRY(stage_round(stage->next, horizon, err));
	return refresh_begin(&sideband->refresh, err);
}

static int head_flush(struct stage *stage, struct error *err)
{
	struct sideband *sideband = CONTAINER_OF(stage, struct sideband, head);

	TRY(refresh_finish(&sideband->refresh, sideband->hurried ? 0 : FLUSH_SCAN_MS, err));
	if (sideband->tail)
		TRY(scan_tasks(sideband, true, NULL, err));
	return stage_flush(stage->next, err);
}

static int head_segment(struct stage *stage, struct error *err)
{
	struct sideband *sideband = CONTAINER_OF(stage, struct sideband, head);

	sideband->refresh.wanted |= prune_stage_needs_scan(sideband->pruner);
	return stage_segment(stage->next, err);
}

static int mute_records(struct stage *stage, const void *data, size_t size, struct error *err)
{
	const struct sideband *sideband = CONTAINER_OF(stage, struct sideband, mute);

	return sideband->muted ? 0 : stage_records(stage->next, data, size, err);
}

static int mute_round(struct stage *stage, uint64_t horizon, struct error *err)
{
	const struct sideband *sideband = CONTAINER_OF(stage, struct sideband, mute);

	/* Readers must hold every sample until they have seen the tail. */
	return sideband->muted ? 0 : stage_round(stage->next, sideband->tail ? 0 : horizon, err);
}

static bool decide_pruning(const struct sideband *sideband)
{
	const char *refusal = prune_refusal(sideband->setup.schema);

	if (!sideband->written || sideband->setup.options->no_prune)
		return false;
	if (sideband->tail)
		refusal = "running tasks are read only at its end";
	if (refusal)
		notice_verbose("the capture is not pruned, because %s", refusal);
	else if (prune_keeps_names(sideband->setup.schema))
		notice_verbose(
			"every task's name is kept, because sched: tracepoints name other tasks");
	return !refusal;
}

static int find_cache(struct sideband *sideband, struct error *err)
{
	const struct sideband_options *options = sideband->setup.options;

	/* A capture that runs for weeks would fill it with every build that it ever saw. */
	if (options->no_buildid_cache == CHOICE_YES ||
	    (sideband->setup.segmented && options->no_buildid_cache != CHOICE_NO &&
	     !options->buildid_cache_evict))
		return 0;
	if (options->buildid_dir && !*options->buildid_dir)
		return error_usage(err, "--buildid-dir needs a folder's name");
	if (!id_cache_folder(&sideband->cache_folder, options->buildid_dir))
		notice_verbose("there is no build-id cache, because HOME is not set");
	return sideband->cache_folder.failed ? error_no_memory(err) : 0;
}

static int add_build_ids(struct sideband *sideband, struct error *err)
{
	const struct sideband_options *options = sideband->setup.options;

	/* ~/.debug is shared with perf, and holds the only copies that older captures have. */
	if (options->buildid_cache_evict && (!options->buildid_dir || options->no_buildid ||
					     options->no_buildid_cache == CHOICE_YES))
		return error_usage(err, "--buildid-cache-evict needs a cache of its own: give "
					"--buildid-dir, and neither -B nor -N");
	if (options->no_buildid)
		return options->vmlinux ? error_usage(err, "--vmlinux has no use with -B") : 0;
	TRY(find_cache(sideband, err));

	struct kernel_ids_setup kernel = {
		/* Given its id, perf looks for the vDSO in the cache alone; given none, it uses its
		 * own. So the id would cost symbols where the cache is off without being asked. */
		.vdso = (sideband->written & SIDEBAND_MMAP) &&
			(sideband->cache_folder.size || options->no_buildid_cache == CHOICE_YES),
		.symbols = sideband->text.start,
		.cache_asked = options->buildid_dir || options->no_buildid_cache == CHOICE_NO,
		.vmlinux = options->vmlinux,
		.modules = &sideband->modules,
	};
	struct build_ids_setup setup = {
		.schema = sideband->setup.schema,
		.kernel = kernel,
		.pipe = sideband->setup.pipe,
		.embeds = options->embed_symbols,
		.segmented = sideband->setup.segmented,
		.cache_folder =
			sideband->cache_folder.size ? buf_text(&sideband->cache_folder) : NULL,
		.cache_cap =
			options->buildid_cache_size ? options->buildid_cache_size : ID_CACHE_CAP,
		.cache_evicts = options->buildid_cache_evict,
	};

	return build_ids_new(&setup, &sideband->mute, &sideband->build_ids, err);
}

static bool lists_every_image(const struct sideband *sideband, const struct requested *requested)
{
	return sideband->setup.options->buildid_all || requested->without_pids;
}

static void add_preamble(struct sideband *sideband, const struct requested *requested)
{
	bool modules = requested->kernel && (sideband->written & SIDEBAND_MMAP);

	sideband->preamble = (struct preamble){
		.schema = sideband->setup.schema,
		.text = requested->kernel ? &sideband->text : NULL,
		.modules = modules ? &sideband->modules : NULL,
		.segmented = sideband->setup.segmented,
		.touch_all_modules = lists_every_image(sideband, requested),
	};
	preamble_init(&sideband->preamble,
		      sideband->build_ids ? build_ids_stage(sideband->build_ids) : &sideband->mute);
}

static int add_pruner(struct sideband *sideband, const struct requested *requested,
		      struct error *err)
{
	struct prune_setup setup = { .schema = sideband->setup.schema,
				     .kinds = sideband->written,
				     .keep_all = !sideband->pruned,
				     .samples = &sideband->mute,
				     .context = sideband->build_ids,
				     .table_cap = TASK_TABLE_CAP,
				     .queue_cap = PRUNE_QUEUE_CAP,
				     .segmented = sideband->setup.segmented };
	const struct target *target = sideband->setup.target;

	setup.children_unseen = target->kind != TARGET_CPUS && !target->inherit;
	if (sideband->build_ids && (sideband->written & SIDEBAND_MMAP)) {
		setup.on_mapping = build_ids_note_mapping;
		setup.modules = &sideband->modules;
	}
	if (lists_every_image(sideband, requested))
		setup.touch = PRUNE_TOUCH_ALL;
	else if (schema_has_stacks(setup.schema) || sideband->tail)
		setup.touch = PRUNE_TOUCH_PROCESSES; /* samples do not show the files they need */
	return prune_stage_open(&setup, &sideband->preamble.stage, &sideband->pruner, err);
}

/* Says in one line what leaving kinds out costs. */
static void tell_cost(unsigned written)
{
	static const char *const costs[SIDEBAND_ALL + 1] = {
		[0] = "no sideband: samples will have no process names or user-space symbols",
		[SIDEBAND_TASK] = "no mmap or comm sideband: samples will have no process names "
				  "or user-space symbols",
		[SIDEBAND_COMM] = "no mmap or task sideband: samples will have no user-space "
				  "symbols, and new threads and forked children no names",
		[SIDEBAND_COMM | SIDEBAND_TASK] =
			"no mmap sideband: samples will have no user-space symbols",
		[SIDEBAND_MMAP] = "no comm or task sideband: samples will have no process names, "
				  "and forked children no symbols until they exec",
		[SIDEBAND_MMAP | SIDEBAND_TASK] =
			"no comm sideband: samples will have no process names",
		[SIDEBAND_MMAP | SIDEBAND_COMM] =
			"no task sideband: new threads will have no names, and forked children "
			"no names or symbols until they exec",
	};

	if (costs[written])
		notice("%s", costs[written]);
}

static int build(struct sideband *sideband, struct stage *next, struct error *err)
{
	static const struct stage_ops head_ops = { NULL, head_round, head_flush, head_segment };
	static const struct stage_ops mute_ops = { mute_records, mute_round };
	const struct sideband_setup *setup = &sideband->setup;
	struct requested requested = requested_by(setup->schema);

	sideband->written = sideband_kinds_written(setup->options);
	/* A command has nothing to be read, and a segment opens with what the table knows. */
	sideband->tail = setup->options->tail_synthesize && !setup->segmented &&
			 setup->target->kind != TARGET_COMMAND;
	sideband->pruned = decide_pruning(sideband);
	if (requested.kernel)
		sideband->text = kernel_text_find();
	sideband->mute = (struct stage){ &mute_ops, next };
	TRY(add_build_ids(sideband, err));
	add_preamble(sideband, &requested);
	TRY(add_pruner(sideband, &requested, err));
	sideband->head = (struct stage){ &head_ops, sideband->pruner };
	sideband->refresh =
		(struct refresh){ sideband->pruner, synth_settings(sideband),
				  setup->target->kind != TARGET_CPUS &&
					  (!sideband->pruned || prune_keeps_names(setup->schema)) };

	tell_cost(sideband->written);
	if (requested.kernel && !sideband->text.start)
		notice("kernel addresses are hidden, so kernel symbols may not resolve: seeing "
		       "them "
		       "takes CAP_SYSLOG, and kernel.kptr_restrict below 2");
	return 0;
}

int sideband_new(const struct sideband_setup *setup, struct stage *next, struct sideband **ret,
		 struct error *err)
{
	struct sideband *sideband = calloc(1, sizeof(*sideband));

	if (!sideband)
		return error_no_memory(err);
	sideband->setup = *setup;

	int rc = build(sideband, next, err);

	if (rc < 0) {
		sideband_free(sideband);
		return rc;
	}
	*ret = sideband;
	return 0;
}

void sideband_free(struct sideband *sideband)
{
	if (!sideband)
		return;
	refresh_done(&sideband->refresh);
	if (sideband->pruner)
		sideband->pruner->ops->free(sideband->pruner);
	preamble_done(&sideband->preamble);
	build_ids_free(sideband->build_ids);
	modules_done(&sideband->modules);
	buf_done(&sideband->cache_folder);
	buf_done(&sideband->unreadable);
	free(sideband);
}

struct stage *sideband_stage(struct sideband *sideband)
{
	return &sideband->head;
}

const struct task_table *sideband_tasks(const struct sideband *sideband)
{
	return prune_stage_table(sideband->pruner);
}

void sideband_lost(struct sideband *sideband)
{
	if (!sideband->written)
		return;
	sideband->losses++;
	sideband->refresh.wanted = true;
}

void sideband_mute(struct sideband *sideband, bool muted)
{
	sideband->muted = muted;
}

void sideband_hurry(struct sideband *sideband, bool hurried)
{
	sideband->hurried = hurried;
	if (sideband->build_ids)
		build_ids_hurry(sideband->build_ids, hurried);
}

bool sideband_needs_prompt_drain(const struct sideband *sideband)
{
	if (!sideband->build_ids || !(sideband->written & SIDEBAND_MMAP))
		return false;

	const struct image_table *images = build_ids_images(sideband->build_ids);

	/* Only a whole machine is recorded for so long that the wake-ups add up. */
	return sideband->setup.target->kind != TARGET_CPUS || images->off_path ||
	       clock_ns(CLOCK_MONOTONIC_COARSE) - images->met_at < SETTLED_AFTER_NS;
}

bool sideband_features(struct sideband *sideband, struct features *features)
{
	if (!sideband->build_ids)
		return false;
	return build_ids_feature(sideband->build_ids, features);
}

bool sideband_is_pruned(const struct sideband *sideband)
{
	return sideband->pruned;
}

bool sideband_cache_is_full(const struct sideband *sideband)
{
	return sideband->build_ids && build_ids_images(sideband->build_ids)->stats.cache_is_full;
}

uint64_t sideband_cache_evictions(const struct sideband *sideband)
{
	const struct id_cache *cache =
		sideband->build_ids ? build_ids_images(sideband->build_ids)->cache : NULL;

	return cache ? cache->evictions : 0;
}

static const char *cause_text(int error)
{
	if (error == ESTALE)
		return "replaced or gone before it could be opened";
	if (error == ENOENT)
		return "deleted, or in a mount namespace that has gone";
	return error == ETIMEDOUT ? "it took too long" : strerror(error);
}

static void report_images(const struct sideband *sideband)
{
	const struct image_table *images = build_ids_images(sideband->build_ids);
	struct image_stats stats = image_table_stats(images);
	size_t said = 0;

	if (stats.unread)
		notice("sampled images that could not be read, whose symbols may be missing or "
		       "wrong: %s",
		       format_count(stats.unread).text);
	hashmap_for_each(slot, &images->by_key) {
		const struct image *image = slot->value;

		if (image_is_unread(image) &&
		    (said++ < PATHS_SAID || notice_wanted(NOTICE_VERBOSE)))
			notice("  %s: %s", image->path, cause_text(image->error));
	}
	if (stats.over_cap)
		notice("images left out of %s, which may not grow past %s: %s; empty it, or raise "
		       "--buildid-cache-size",
		       images->cache->folder, format_size(images->cache->cap).text,
		       format_count(stats.over_cap).text);
	if (sideband_cache_evictions(sideband))
		notice("images evicted from %s: %s", images->cache->folder,
		       format_count(sideband_cache_evictions(sideband)).text);
	if (stats.uncached)
		notice("images that could not be copied into %s (%s): %s; --buildid-dir moves the "
		       "cache and -N turns it off",
		       images->cache->folder,
		       stats.cache_error == ENOENT ? strerror(ENOENT)
						   : cause_text(stats.cache_error),
		       format_count(stats.uncached).text);
	notice_verbose("sampled images: %s with a build id, %s without; %s copied into the cache",
		       format_count(stats.identified).text, format_count(stats.without_id).text,
		       format_count(stats.cached).text);
}

static size_t count_unreadable(const struct sideband *sideband)
{
	return sideband->unreadable.size / sizeof(uint32_t);
}

static void report_unreadable(const struct sideband *sideband)
{
	const uint32_t *pids = (const uint32_t *)sideband->unreadable.data;
	uint32_t first = 0;
	size_t count = 0;

	for (size_t i = 0; i < count_unreadable(sideband); i++)
		if (!prune_stage_never_sampled(sideband->pruner, pids[i]) && !count++)
			first = pids[i];
	if (count)
		notice("running processes that could not be read, whose samples lack symbols: %s "
		       "(%spid %u)%s",
		       format_count(count).text, count > 1 ? "the first is " : "", first,
		       privilege_permitted(CAP_SYS_PTRACE) ? ""
							   : "; reading them takes CAP_SYS_PTRACE");
}

void sideband_report(const struct sideband *sideband)
{
	struct prune_stats stats = prune_stage_stats(sideband->pruner);

	if (sideband->pruned)
		notice("pruning left out %s of %s sideband records",
		       format_count(stats.left_out).text, format_count(stats.records_in).text);
	if (sideband->pruned && stats.overflows)
		notice("pruning reached its memory cap, and wrote records out early");
	if (sideband->losses)
		notice("sideband was lost, so some samples may have a wrong name or symbol; "
		       "refreshes from /proc: %s",
		       format_count(sideband->refresh.count).text);
	report_unreadable(sideband);
	if (sideband->build_ids)
		report_images(sideband);
}

static json_t *images_summary(const struct image_table *images)
{
	struct image_stats stats = image_table_stats(images);
	json_t *paths = json_array();

	hashmap_for_each(slot, &images->by_key) {
		const struct image *image = slot->value;

		if (image_is_unread(image) && json_array_size(paths) < PATHS_LISTED)
			json_array_append_new(paths, json_text(image->path));
	}
	return json_pack("{so so so so so so so}", "identified", json_count(stats.identified),
			 "without_id", json_count(stats.without_id), "unread",
			 json_count(stats.unread), "unread_paths", paths, "cached",
			 json_count(stats.cached), "not_cached",
			 json_count(stats.over_cap + stats.uncached), "evicted",
			 json_count(images->cache ? images->cache->evictions : 0));
}

json_t *sideband_summary(const struct sideband *sideband)
{
	struct prune_stats stats = prune_stage_stats(sideband->pruner);

	return json_pack("{sb so so so so so so}", "pruned", sideband->pruned, "records_seen",
			 json_count(stats.records_in), "records_left_out",
			 json_count(sideband->pruned ? stats.left_out : 0), "overflows",
			 json_count(stats.overflows), "refreshes",
			 json_count(sideband->refresh.count), "unreadable_processes",
			 json_count(count_unreadable(sideband)), "images",
			 sideband->build_ids ? images_summary(build_ids_images(sideband->build_ids))
					     : json_null());
}

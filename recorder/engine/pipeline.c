#include "recorder/engine/pipeline.h"

#include <string.h>

#include "common/notice.h"
#include "common/units.h"
#include "recorder/events/off_cpu.h"
#include "recorder/images/identify.h"
#include "recorder/stacks/unwind.h"
#include "writer/host_features.h"
#include "writer/version.h"

static int watch_for_switch(struct stage *stage, const void *data, size_t size, struct error *err)
{
	struct pipeline *pipeline = CONTAINER_OF(stage, struct pipeline, switch_watch);

	record_for_each(record, data, size) {
		const struct schema_event *event = record_event(pipeline->drain.schema, record);

		pipeline->switch_wanted |= record->type == PERF_RECORD_SAMPLE && event &&
					   pipeline->plan->events[event->index].switches_output;
	}
	return stage_records(stage->next, data, size, err);
}

static uint64_t total_ring_size(struct counters *counters)
{
	size_t count;
	const struct ring *rings = counters_rings(counters, &count);
	uint64_t total = 0;

	for (size_t i = 0; i < count; i++)
		total += rings[i].size;
	return total;
}

static bool rings_are_filling(void *counters)
{
	size_t count;
	const struct ring *rings = counters_rings(counters, &count);

	return drain_is_urgent(rings, count);
}

/* Puts `stage`, if there is one, at the head of the chain. */
static void prepend(struct drain *drain, struct stage *stage)
{
	drain->first = stage_link(stage, drain->first);
}

static int add_identifier(struct pipeline *pipeline, struct error *err)
{
	const struct capture_settings *settings = pipeline->settings;
	const struct perf_event_attr *tracking =
		&pipeline->plan->events[pipeline->plan->count - 1].attr.perf;
	struct identify_setup setup = {
		.schema = pipeline->drain.schema,
		.kernel_asked = tracking->build_id,
		.opens_files = !settings->sideband.no_buildid || plan_unwinds(pipeline->plan),
		.keeps_inodes =
			settings->sideband.no_buildid || settings->events.buildid_mmap == CHOICE_NO,
	};

	if (tracking->mmap2)
		TRY(identify_stage_new(&setup, &pipeline->identifier, err));
	prepend(&pipeline->drain, pipeline->identifier);
	return 0;
}

/* A sample in a long system call holds back the rounds, and so the checkpoints, no longer. */
#define DEFERRED_PATIENCE NS_PER_SEC

static int make_derivers(struct pipeline *pipeline, const struct target *target, struct error *err)
{
	const struct capture_settings *settings = pipeline->settings;
	struct off_cpu_setup setup = {
		.options = &settings->events.off_cpu,
		.plan = pipeline->plan,
		.target = target,
		.ring_schema = counters_schema(pipeline->counters),
		.schema = stacks_schema(pipeline->stacks),
		.paused = settings->capture.delay.delayed || target->kind != TARGET_COMMAND,
		.overwritten = settings->output.overwrite,
		.full_since = &pipeline->drain.full_since,
	};

	if (plan_defers(pipeline->plan))
		TRY(deferred_stage_new(setup.schema, DEFERRED_PATIENCE, &pipeline->joiner, err));
	pipeline->drain.watches_room = plan_waits(pipeline->plan);
	return plan_waits(pipeline->plan) ? off_cpu_new(&setup, &pipeline->off_cpu, err) : 0;
}

/* The events once stacks have been unwound and waits derived. */
static const struct schema *derived_schema(const struct pipeline *pipeline)
{
	return pipeline->off_cpu ? off_cpu_schema(pipeline->off_cpu)
				 : stacks_schema(pipeline->stacks);
}

/* Rounds can be held back while a file or /proc is read. */
#define COMPACT_QUEUE_SLACK (8 * MIB)
#define COMPACT_LAG_NS (2 * NS_PER_SEC) /* so its samples may go into the next file */

static int add_compactor(struct pipeline *pipeline, struct stage **last, struct error *err)
{
	const struct output_options *options = &pipeline->settings->output;
	struct compact_setup setup = {
		.schema = derived_schema(pipeline),
		.interval_ns = options->compact_ns,
		.ended_by_caller = !options->overwrite,
		.stacks_cap = COMPACT_STACKS_CAP,
		.queue_cap = 4 * total_ring_size(pipeline->counters) + COMPACT_QUEUE_SLACK,
	};

	TRY(compact_stage_new(&setup, &pipeline->compactor, err));
	pipeline->compactor->next = *last;
	*last = pipeline->compactor;
	return 0;
}

static int add_embedder(struct pipeline *pipeline, const struct target *target, struct error *err)
{
	const struct sideband_options *options = &pipeline->settings->sideband;
	struct embed_setup setup = { derived_schema(pipeline), target, options->buildid_dir,
				     options->embed_memory ?: EMBED_MEMORY_DEFAULT,
				     plan_unwinds_samples(pipeline->plan) };

	TRY(embed_new(&setup, &pipeline->embed, err));
	prepend(&pipeline->drain, embed_stage(pipeline->embed));
	return 0;
}

static const struct schema *file_schema(const struct pipeline *pipeline)
{
	return pipeline->compactor ? compact_stage_schema(pipeline->compactor)
				   : derived_schema(pipeline);
}

static int switch_file(struct stage *stage, struct error *err);

static int build_stages(struct pipeline *pipeline, const struct target *target, struct error *err)
{
	static const struct stage_ops switcher_ops = { .segment = switch_file };
	static const struct stage_ops switch_watch_ops = { .records = watch_for_switch };
	const struct capture_settings *settings = pipeline->settings;
	struct drain *drain = &pipeline->drain;
	struct stacks_setup stacks = {
		.options = &settings->stacks,
		.plan = pipeline->plan,
		.schema = counters_schema(pipeline->counters),
		.cache_folder = settings->sideband.buildid_dir,
		.ring_bytes = total_ring_size(pipeline->counters),
		.rings_are_filling = rings_are_filling,
		.context = pipeline->counters,
		.lent = &drain->lent,
		.spared = &drain->spared,
		.may_be_shallow = counters_stack_copy(pipeline->counters) != COPY_FIXED,
	};

	counters_rings(pipeline->counters, &stacks.ring_count);
	TRY(stacks_new(&stacks, &pipeline->stacks, err));
	TRY(make_derivers(pipeline, target, err));

	struct sideband_setup setup = {
		.options = &settings->sideband,
		.target = target,
		.schema = derived_schema(pipeline),
		.pipe = settings->output.pipe,
		.segmented =
			output_options_segmented(&settings->output) || settings->output.overwrite,
	};

	struct stage *last = output_stage(pipeline->output);

	/* Next to the writer, trimming needs no copy. The flight recorder holds more if it comes
	 * first. */
	if (!settings->output.overwrite) {
		pipeline->switcher = (struct stage){ &switcher_ops,
						     stacks_link_trimmer(pipeline->stacks, last) };
		last = &pipeline->switcher;
	}
	if (settings->output.compact_ns)
		TRY(add_compactor(pipeline, &last, err));
	TRY(pods_new(setup.schema, settings->fleet.kubelet_logs ?: KUBELET_LOGS, last,
		     &pipeline->pods, err));
	TRY(sideband_new(&setup, pipeline->pods ? pods_stage(pipeline->pods) : last,
			 &pipeline->sideband, err));
	drain->schema = counters_schema(pipeline->counters);
	drain->counters = pipeline->counters;
	drain->first = sideband_stage(pipeline->sideband);
	TRY(stacks_link_adviser(pipeline->stacks, sideband_tasks(pipeline->sideband), &drain->first,
				err));
	if (settings->output.overwrite) {
		TRY(flight_new(stacks.ring_bytes, pipeline->sideband, &pipeline->flight, err));
		prepend(drain, flight_stage(pipeline->flight));
		drain->first = stacks_link_trimmer(pipeline->stacks, drain->first);
	}
	if (settings->sideband.embed_symbols)
		TRY(add_embedder(pipeline, target, err));
	prepend(drain, pipeline->joiner);
	if (pipeline->off_cpu)
		drain->first = off_cpu_link(pipeline->off_cpu, drain->first);
	drain->first = pipeline->unwinder = stacks_link_unwinder(pipeline->stacks, drain->first);
	TRY(add_identifier(pipeline, err));
	pipeline->switch_watch.ops = &switch_watch_ops;
	prepend(drain, settings->output.triggers.on_event ? &pipeline->switch_watch : NULL);
	drain->first = counters_link_stages(pipeline->counters, drain->first);
	return 0;
}

/* A snapshot, or one drain, can be as large as all the rings together. */
static int check_max_size(const struct pipeline *pipeline, struct error *err)
{
	const struct output_options *options = &pipeline->settings->output;
	uint64_t rings = total_ring_size(pipeline->counters);

	if (options->max_size && options->overwrite && options->max_size < 2 * rings)
		return error_usage(err,
				   "--max-size would cut the newest samples from a snapshot: make "
				   "it at least %s, or hold less with -m",
				   format_size(2 * rings).text);
	if (options->max_size && options->triggers.size &&
	    options->max_size < options->triggers.size + 2 * rings)
		notice("a burst of samples can pass the size to switch at and reach --max-size, "
		       "which "
		       "ends the recording; %s would leave room",
		       format_size(options->triggers.size + 2 * rings).text);
	return 0;
}

static int start_output(struct pipeline *pipeline, struct error *err)
{
	AUTO(features_done) struct features features = { 0 };

	TRY(host_features(&features, err));
	TRY(plan_features(pipeline->plan, &features, err));
	command_line_feature(&features, pipeline->settings->command_line);
	for (size_t i = 0; i < LABELS_MOST && pipeline->settings->fleet.labels[i]; i++)
		appendix_add_label(&features, pipeline->settings->fleet.labels[i]);
	features_set_string(&features, FEATURE_VERSION, FILE_VERSION_TEXT);
	if (sideband_is_pruned(pipeline->sideband))
		version_add_word(&features, "pruned");
	stacks_mark_version(pipeline->stacks, &features);
	if (pipeline->compactor)
		version_add_word(&features, "compact");
	return output_start(pipeline->output, file_schema(pipeline), &features, err);
}

int pipeline_open(struct pipeline *pipeline, const struct target *target, struct error *err)
{
	pipeline->losses_written = calloc(pipeline->plan->count, sizeof(*pipeline->losses_written));
	if (!pipeline->losses_written)
		return error_no_memory(err);
	TRY(check_max_size(pipeline, err));
	TRY(build_stages(pipeline, target, err));
	return start_output(pipeline, err);
}

void pipeline_done(struct pipeline *pipeline)
{
	if (pipeline->identifier)
		pipeline->identifier->ops->free(pipeline->identifier);
	embed_free(pipeline->embed);
	flight_free(pipeline->flight);
	sideband_free(pipeline->sideband);
	pods_free(pipeline->pods);
	/* The writer uses the schema of one of these. */
	output_free(pipeline->output);
	if (pipeline->compactor)
		pipeline->compactor->ops->free(pipeline->compactor);
	if (pipeline->joiner)
		pipeline->joiner->ops->free(pipeline->joiner);
	off_cpu_free(pipeline->off_cpu);
	stacks_free(pipeline->stacks);
	free(pipeline->losses_written);
}

/* Has the stages that hold records back hand on all of the last round's. */
static int catch_up(struct pipeline *pipeline, struct error *err)
{
	/* The last round's newest samples are unwound only once another has vouched for them. */
	if (stacks_are_unwound(pipeline->stacks) || pipeline->off_cpu)
		TRY(pipeline_drain(pipeline, output_room(pipeline->output), err));
	if (pipeline->identifier)
		TRY(identify_stage_catch_up(pipeline->identifier, err));
	return stacks_catch_up(pipeline->stacks, err);
}

int pipeline_start(struct pipeline *pipeline, struct error *err)
{
	struct stage *preloader = stacks_preloader(pipeline->stacks);

	if (pipeline->embed)
		preloader = embed_preloader(pipeline->embed, preloader);
	return sideband_start(pipeline->sideband, preloader, err);
}

static int pause_waits(struct pipeline *pipeline, struct error *err)
{
	TRY(pipeline_drain(pipeline, output_room(pipeline->output), err));
	if (off_cpu_is_searching(pipeline->off_cpu))
		TRY(catch_up(pipeline, err));
	return off_cpu_pause(pipeline->off_cpu, pipeline->unwinder, err);
}

int pipeline_set_enabled(struct pipeline *pipeline, const char *name, bool enabled,
			 struct error *err)
{
	__auto_type set = enabled ? counters_enable : counters_disable;

	if (!pipeline->off_cpu ||
	    (name && strcmp(name, OFF_CPU_BLOCKED) != 0 && strcmp(name, OFF_CPU_RUNNABLE) != 0))
		return set(pipeline->counters, name, err);
	if (!enabled)
		TRY(pause_waits(pipeline, err));
	/* Neither of the two is any use alone. */
	TRY(set(pipeline->counters, name ? OFF_CPU_BLOCKED : NULL, err));
	if (name)
		TRY(set(pipeline->counters, OFF_CPU_RUNNABLE, err));
	pipeline->round_wanted = enabled;
	return enabled ? off_cpu_resume(pipeline->off_cpu, err) : 0;
}

int pipeline_stop(struct pipeline *pipeline, struct error *err)
{
	int rc = pipeline->off_cpu ? pause_waits(pipeline, err) : 0;

	counters_stop(pipeline->counters);
	return rc;
}

/* Does a little of it. Returns whether more is left, or -errno. */
static int work_between_rounds(struct pipeline *pipeline, struct error *err)
{
	if (pipeline->off_cpu)
		return off_cpu_find_sleepers(pipeline->off_cpu, pipeline->unwinder, err);
	if (!stacks_are_unwound(pipeline->stacks))
		return 0;
	return copy_choice_update(&pipeline->copy_choice, unwind_stage_stats(pipeline->unwinder),
				  pipeline->counters, err);
}

int pipeline_drain(struct pipeline *pipeline, uint64_t budget, struct error *err)
{
	size_t count;
	struct ring *rings = counters_rings(pipeline->counters, &count);

	pipeline->drain.lends = stacks_borrow(pipeline->stacks);
	/* Waits go on while the rings are silent, so the clock moves the horizon too. */
	if (pipeline->off_cpu)
		pipeline->drain.newest_time =
			MAX(pipeline->drain.newest_time, off_cpu_now(pipeline->off_cpu));
	TRY(drain_round(&pipeline->drain, rings, count, budget, err));

	int more = work_between_rounds(pipeline, err);

	TRY(more);
	pipeline->round_wanted = more;

	int missed = counters_missed_sideband(pipeline->counters, err);

	if (missed > 0) {
		sideband_lost(pipeline->sideband);
		stacks_lost(pipeline->stacks);
		if (pipeline->embed)
			embed_lost(pipeline->embed);
	}
	if (pipeline->embed && pipeline->flight &&
	    flight_held_since(pipeline->flight) > pipeline->names_since) {
		pipeline->names_since = flight_held_since(pipeline->flight);
		embed_forget(pipeline->embed, pipeline->names_since);
	}
	return MIN(missed, 0);
}

bool pipeline_wants_early_drain(const struct pipeline *pipeline)
{
	return stacks_are_unwound(pipeline->stacks) ||
	       (!pipeline->flight && sideband_needs_prompt_drain(pipeline->sideband));
}

int pipeline_checkpoint(struct pipeline *pipeline, bool always, struct error *err)
{
	struct writer *writer = output_writer(pipeline->output);

	if (writer_is_checkpointing(writer) || (pipeline->flight && !always))
		return 0;

	bool new_names = pods_features(pipeline->pods, output_features(pipeline->output));

	if (pipeline->embed && !pipeline->flight)
		new_names |=
			embed_features(pipeline->embed, output_features(pipeline->output), false);
	if (pipeline->settings->output.pipe)
		return new_names ? writer_checkpoint(writer, err) : 0;
	if (sideband_features(pipeline->sideband, output_features(pipeline->output)) || new_names ||
	    writer_has_news(writer) || always)
		return writer_checkpoint(writer, err);
	return 0;
}

/* A LOST record needs room in the ring, so loss at the very end shows only in the totals. */
static int write_losses(struct pipeline *pipeline, struct error *err)
{
	const struct schema *schema = file_schema(pipeline);
	AUTO(buf_done) struct buf records = { 0 };

	for (size_t i = 0; i < schema->count; i++) {
		const struct schema_event *event = schema->events[i];
		struct event_totals totals;

		TRY(counters_read(pipeline->counters, i, &totals, err));
		if (totals.lost <= pipeline->losses_written[i] || !event->id_count)
			continue;

		struct lost_samples_record record = { { PERF_RECORD_LOST_SAMPLES },
						      totals.lost - pipeline->losses_written[i] };

		record_add(&records, event, &record, sizeof(record), NULL,
			   &(struct record_origin){ .id = event->ids[0] });
		pipeline->losses_written[i] = totals.lost;
	}
	return stage_pass(output_stage(pipeline->output), &records, err);
}

static int check_file_limit(struct pipeline *pipeline, struct error *err)
{
	if (writer_fullness(output_writer(pipeline->output)) != WRITER_AT_FILE_LIMIT)
		return 0;

	int rc = error_set(err, EFBIG, "cannot write more to %s", pipeline->settings->output.path);

	error_hint(err, "raise 'ulimit -f', or stay under it with --switch-output or --max-size");
	return rc;
}

static int close_file(struct pipeline *pipeline, struct error *err)
{
	/* A snapshot's file may have been begun months before its samples. */
	if (pipeline->flight && !pipeline->settings->output.pipe)
		plan_renew_clock(output_features(pipeline->output));
	sideband_features(pipeline->sideband, output_features(pipeline->output));
	pods_features(pipeline->pods, output_features(pipeline->output));
	if (pipeline->embed)
		embed_features(pipeline->embed, output_features(pipeline->output), true);
	TRY(write_losses(pipeline, err));
	return check_file_limit(pipeline, err);
}

/* The stages before this one have given the old file all that they held for it. */
static int switch_file(struct stage *stage, struct error *err)
{
	struct pipeline *pipeline = CONTAINER_OF(stage, struct pipeline, switcher);
	uint64_t horizon = pipeline->drain.horizon;

	TRY(close_file(pipeline, err));
	pipeline->ended_full = writer_fullness(output_writer(pipeline->output));
	TRY(output_switch(pipeline->output, err));
	pods_next_file(pipeline->pods);
	if (pipeline->embed)
		embed_forget(pipeline->embed,
			     horizon - MIN(horizon, pipeline->compactor ? COMPACT_LAG_NS : 0));
	plan_renew_clock(output_features(pipeline->output));
	return stage_segment(stage->next, err);
}

/* Only a further round vouches for the newest records. */
int pipeline_end_interval(struct pipeline *pipeline, struct error *err)
{
	TRY(pipeline_drain(pipeline, output_room(pipeline->output), err));
	return compact_stage_end_interval(pipeline->compactor, err);
}

int pipeline_switch(struct pipeline *pipeline, struct outcome *outcome, struct error *err)
{
	if (pipeline->off_cpu)
		TRY(off_cpu_check_waiters(pipeline->off_cpu, err));
	TRY(catch_up(pipeline, err));
	if (pipeline->off_cpu)
		TRY(off_cpu_cut(pipeline->off_cpu, err));
	pipeline->switch_wanted = false;
	if (pipeline->flight) {
		TRY(flight_snapshot(pipeline->flight, err));
		TRY(switch_file(&pipeline->switcher, err));
	} else {
		TRY(stage_segment(pipeline->drain.first, err));
	}
	if (pipeline->ended_full)
		outcome_stop(outcome, ENDING_MAX_SIZE);
	/* The new file is valid from its first moment. */
	return writer_checkpoint(output_writer(pipeline->output), err);
}

/* The same as write_losses(), for a kernel whose totals lack the loss. */
static int write_untold_loss(struct pipeline *pipeline, struct error *err)
{
	const struct schema_event *event = file_schema(pipeline)->events[0];
	struct lost_record record = { { PERF_RECORD_LOST }, event->id_count ? event->ids[0] : 0 };
	AUTO(buf_done) struct buf records = { 0 };

	pipeline->all_loss_told = counters_untold_loss(pipeline->counters, &record.count);
	if (!record.count)
		return 0;
	pipeline->drain.loss_reports++;
	pipeline->drain.lost_records += record.count;
	record_add(&records, event, &record, sizeof(record), NULL,
		   &(struct record_origin){ .id = record.id });
	return stage_pass(output_stage(pipeline->output), &records, err);
}

/* The rings hold a bounded amount, so the last round has no budget. */
int pipeline_flush(struct pipeline *pipeline, struct error *err)
{
	TRY(pipeline_drain(pipeline, UINT64_MAX, err));
	TRY(stage_flush(pipeline->drain.first, err));
	TRY(write_untold_loss(pipeline, err));
	return close_file(pipeline, err);
}

static int event_figures(struct pipeline *pipeline, struct figures *figures, struct error *err)
{
	const uint64_t *samples =
		figures->compact ? figures->compact->taken : figures->output.tally.samples;

	figures->loss_is_exact = true;
	for (size_t i = 0; i < pipeline->plan->count; i++) {
		const struct event *event = &pipeline->plan->events[i];
		struct event_totals totals;

		TRY(counters_read(pipeline->counters, i, &totals, err));
		if (event->waits)
			totals.count = off_cpu_event_ns(pipeline->off_cpu, i);
		figures->loss_is_exact &= totals.lost_known;
		*(event->tracking ? &figures->lost_sideband : &figures->lost_samples) +=
			totals.lost;
		if (!event->tracking)
			figures->events[figures->event_count++] =
				(struct event_figures){ event, totals, samples[i] };
	}
	figures->lost = figures->loss_is_exact ? figures->lost_samples + figures->lost_sideband
					       : pipeline->drain.lost_records;
	figures->loss_is_whole = figures->loss_is_exact || pipeline->all_loss_told;
	figures->loss_is_exact |= figures->loss_is_whole && !figures->lost;
	return 0;
}

int pipeline_figures(struct pipeline *pipeline, const struct outcome *outcome, struct figures *ret,
		     struct error *err)
{
	*ret = (struct figures){
		.duration_ns =
			(outcome->stopped_ns ?: clock_ns(CLOCK_MONOTONIC)) - outcome->started_ns,
		.ending = outcome->ending,
		.uring = loop_kind(pipeline->loop) == LOOP_URING,
		.compressed = pipeline->settings->output.compression.level,
		.file_is_valid = outcome->file_is_valid,
		.rings_overflowed = pipeline->drain.loss_reports,
		.throttles = pipeline->drain.throttles,
		.overwritten = pipeline->flight ? flight_overwritten(pipeline->flight) : 0,
		.hooks = pipeline->hooks->counts,
		.sideband = pipeline->sideband,
		.stacks = pipeline->stacks,
		.embed = pipeline->embed,
		.compact = pipeline->compactor ? compact_stage_stats(pipeline->compactor) : NULL,
		.off_cpu = pipeline->off_cpu,
		.deferred = pipeline->joiner ? deferred_stage_stats(pipeline->joiner) : NULL,
		.events = calloc(pipeline->plan->count, sizeof(*ret->events)),
	};
	figures_measure_self(ret);
	if (!ret->events || output_totals(pipeline->output, &ret->output) < 0)
		return error_no_memory(err);
	return event_figures(pipeline, ret, err);
}

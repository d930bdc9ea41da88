#include "recorder/commands/record/summary.h"

#include "common/notice.h"
#include <sys/stat.h>

#define SUMMARY_VERSION 1

static json_t *count_if(bool known, uint64_t value)
{
	return known ? json_count(value) : json_null();
}

static json_t *seconds(uint64_t ns)
{
	return json_real((double)ns / NS_PER_SEC);
}

static json_t *multiplexed_json(enum multiplexing multiplexing)
{
	return multiplexing == MULTIPLEXING_UNKNOWN
		       ? json_null()
		       : json_boolean(multiplexing != MULTIPLEXING_NONE);
}

static json_t *events_json(const struct figures *figures)
{
	json_t *list = json_array();

	for (const struct event_figures *row = figures->events;
	     list && row < figures->events + figures->event_count; row++) {
		json_t *entry = JSON_OBJECT(
			{ "name", json_text(row->event->name) },
			{ "samples", json_count(row->samples) },
			{ "count", json_count(row->totals.count) },
			{ "count_is_upper_bound", json_boolean(row->totals.overcounts) },
			{ "lost", count_if(row->totals.lost_known, row->totals.lost) },
			{ "enabled_ns",
			  count_if(row->totals.times_known, row->totals.time_enabled) },
			{ "running_ns",
			  count_if(row->totals.times_known, row->totals.time_running) },
			{ "multiplexed", multiplexed_json(row->totals.multiplexing) }, );

		if (json_array_append_new(list, entry) < 0)
			json_decref(TAKE(list));
	}
	return list;
}

static json_t *lost_json(const struct figures *figures)
{
	return JSON_OBJECT({ "records", json_count(figures->lost) },
			   { "samples", count_if(figures->loss_is_exact, figures->lost_samples) },
			   { "sideband", count_if(figures->loss_is_exact, figures->lost_sideband) },
			   { "exact", json_boolean(figures->loss_is_exact) }, );
}

static json_t *bytes_json(const struct output_totals *output)
{
	return JSON_OBJECT({ "file", json_count(output->bytes) },
			   { "samples", json_count(output->tally.types[PERF_RECORD_SAMPLE].bytes) },
			   { "sideband", json_count(tally_sideband(&output->tally).bytes) }, );
}

static json_t *segments_json(const struct figures *figures)
{
	const struct segment_figures *stored = &figures->output.stored;

	return JSON_OBJECT({ "written", json_count(figures->output.segments) },
			   { "deleted", json_count(stored->deleted) },
			   { "deleted_before_hook", json_count(stored->deleted_unshipped) },
			   { "deleted_for_room", json_count(stored->deleted_for_room) },
			   { "unshipped", json_count(stored->unshipped) },
			   { "hooks_succeeded", json_count(figures->hooks.succeeded) },
			   { "hooks_failed", json_count(figures->hooks.failed) },
			   { "hooks_timed_out", json_count(figures->hooks.timed_out) },
			   { "hooks_not_run", json_count(figures->hooks.skipped) }, );
}

static json_t *compact_json(const struct compact_stats *stats)
{
	return JSON_OBJECT({ "folded_samples", json_count(stats->samples_out) },
			   { "intervals", json_count(stats->intervals) },
			   { "ended_early", json_count(stats->ended_early) },
			   { "samples_in_doubt", json_count(stats->unsure) }, );
}

static json_t *deferred_json(const struct deferred_stats *stats)
{
	return JSON_OBJECT({ "joined", json_count(stats->joined) },
			   { "not_joined", json_count(stats->unjoined) },
			   { "retimed", json_count(stats->late) }, );
}

static json_t *recorder_json(const struct figures *figures)
{
	return JSON_OBJECT({ "version", json_string(LREC_VERSION) },
			   { "io", json_string(figures->uring ? "uring" : "sync") },
			   { "cpu_seconds", seconds(figures->user_ns + figures->system_ns) },
			   { "user_seconds", seconds(figures->user_ns) },
			   { "system_seconds", seconds(figures->system_ns) },
			   { "peak_rss_bytes", json_count(figures_memory().peak) }, );
}

int summary_write(const char *path, const struct figures *figures, int exit_status,
		  const struct error *failure, struct error *err)
{
	static const char *const endings[] = {
		[ENDING_NONE] = "none",         [ENDING_COMMAND] = "command",
		[ENDING_SIGNAL] = "signal",     [ENDING_DURATION] = "duration",
		[ENDING_TARGET] = "target",     [ENDING_CONTROL] = "control",
		[ENDING_MAX_SIZE] = "max-size", [ENDING_PARENT] = "parent",
		[ENDING_FAILURE] = "failure",
	};
	json_t *document = JSON_OBJECT(
		{ "version", json_integer(SUMMARY_VERSION) },
		{ "output", json_text(figures->output.last_path) },
		{ "valid", json_boolean(figures->file_is_valid) },
		{ "duration_seconds", seconds(figures->duration_ns) },
		{ "ended_by", json_string(endings[figures->ending]) },
		{ "exit_status", count_if(figures->ending, (uint64_t)exit_status) },
		{ "error", json_text(failure->code ? failure->message : NULL) },
		{ "events", events_json(figures) },
		{ "samples", json_count(figures_samples(figures)) },
		{ "samples_not_written", json_count(figures->output.samples_not_written) },
		{ "samples_overwritten", json_count(figures->overwritten) },
		{ "lost", lost_json(figures) }, { "throttles", json_count(figures->throttles) },
		{ "bytes", bytes_json(&figures->output) },
		{ "sideband",
		  figures->sideband ? sideband_summary(figures->sideband) : json_null() },
		{ "stacks", figures->stacks ? stacks_summary(figures->stacks) : json_null() },
		{ "embedded", figures->embed ? embed_summary(figures->embed) : json_null() },
		{ "compact", figures->compact ? compact_json(figures->compact) : json_null() },
		{ "off_cpu", figures->off_cpu ? off_cpu_summary(figures->off_cpu) : json_null() },
		{ "deferred", figures->deferred ? deferred_json(figures->deferred) : json_null() },
		{ "segments", segments_json(figures) }, { "recorder", recorder_json(figures) }, );

	return json_save(path, document, err) < 0 ? error_prefix(err, "--summary") : 0;
}

static bool holds_a_summary(const char *path)
{
	if (outfile_is_stream(path) || access(path, F_OK) < 0)
		return false;

	json_auto_t *document = json_load_file(path, 0, NULL);

	return json_object_get(document, "ended_by") && json_object_get(document, "valid");
}

void summary_withdraw(const char *path)
{
	struct error ignored;

	/* A full disk is no reason to stop here: the start may yet delete old segments. */
	if (holds_a_summary(path) &&
	    summary_write(path, &(struct figures){ 0 }, 0, &(struct error){ 0 }, &ignored) < 0 &&
	    truncate(path, 0) < 0)
		notice("--summary: %s is an earlier run's, and cannot be replaced", path);
}

int summary_of_failed_start(const char *path, int exit_status, const struct error *failure,
			    struct error *err)
{
	struct stat status;
	bool is_free = stat(path, &status) < 0 || (S_ISREG(status.st_mode) && !status.st_size);

	if (outfile_is_stream(path) || !(is_free || holds_a_summary(path)))
		return 0;
	return summary_write(path, &(struct figures){ .ending = ENDING_FAILURE }, exit_status,
			     failure, err);
}

#include "recorder/engine/metrics.h"

#include <inttypes.h>

#include "common/hashmap.h"
#include "common/notice.h"
#include "common/outfile.h"
#include "common/text.h"

#define FINISH_WAIT_MS 2000
#define IDLE_INTERVAL (60 * NS_PER_SEC)

struct metrics {
	const char *path;
	struct worker *worker;
	struct job job; /* has `text` and `failure` while it runs */
	struct buf text;
	struct error failure;
	bool failing;
	uint64_t written_hash, written_ns; /* of the capture's figures, when last written */
};

static void add_heading(struct buf *out, const char *name, const char *type, const char *help)
{
	buf_printf(out, "# HELP lrec_%s %s\n# TYPE lrec_%s %s\n", name, help, name, type);
}

static void add_count(struct buf *out, const char *name, const char *type, const char *help,
		      uint64_t value)
{
	add_heading(out, name, type, help);
	buf_printf(out, "lrec_%s %" PRIu64 "\n", name, value);
}

static void add_seconds(struct buf *out, const char *name, const char *type, const char *help,
			uint64_t ns)
{
	add_heading(out, name, type, help);
	buf_printf(out, "lrec_%s %" PRIu64 ".%06" PRIu64 "\n", name, ns / NS_PER_SEC,
		   ns % NS_PER_SEC / 1000);
}

/* The index keeps two events of one name apart. */
static void add_event_value(struct buf *out, const char *name, const struct figures *figures,
			    size_t index, uint64_t value)
{
	AUTO(buf_done) struct buf label = { 0 };

	text_add_printable(&label, figures->events[index].event->name);
	buf_printf(out, "lrec_%s{event=\"", name);
	for (const char *at = buf_text(&label); *at; at++)
		buf_printf(out, "%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
	buf_printf(out, "\",index=\"%zu\"} %" PRIu64 "\n", index, value);
	out->failed |= label.failed;
}

static void add_capture(struct buf *out, const struct figures *figures)
{
	add_count(out, "recording", "gauge", "1 while lrec records, 0 once it has ended.",
		  !figures->ending);
	add_heading(out, "samples_total", "counter", "Samples written.");
	for (size_t i = 0; i < figures->event_count; i++)
		add_event_value(out, "samples_total", figures, i, figures->events[i].samples);
	add_heading(out, "events_total", "counter", "Occurrences counted, sampled or not.");
	for (size_t i = 0; i < figures->event_count; i++)
		add_event_value(out, "events_total", figures, i, figures->events[i].totals.count);
	add_count(out, "lost_records_total", "counter", "Records that found a ring full.",
		  figures->lost);
	add_count(out, "throttles_total", "counter", "Times the kernel throttled sampling.",
		  figures->throttles);
	add_count(out, "written_bytes_total", "counter", "Bytes written, over all segments.",
		  figures->output.bytes);
	add_count(out, "sideband_bytes_total", "counter",
		  "Bytes of names and mappings written, before compression.",
		  tally_sideband(&figures->output.tally).bytes);
	add_count(out, "cache_full", "gauge",
		  "1 once the build-id cache has had no room for a file.",
		  sideband_cache_is_full(figures->sideband));
	add_count(out, "cache_evictions_total", "counter", "Files evicted from the build-id cache.",
		  sideband_cache_evictions(figures->sideband));
}

static void add_segments(struct buf *out, const struct figures *figures)
{
	const struct segment_figures *stored = &figures->output.stored;
	const struct hook_counts *hooks = &figures->hooks;

	add_count(out, "segments_total", "counter", "Files finished.", figures->output.segments);
	add_count(out, "segments_on_disk", "gauge", "Segments of this output, from any run.",
		  stored->count);
	add_count(out, "disk_bytes", "gauge", "Size of those, and of the file being written.",
		  stored->bytes + figures->output.other_bytes);
	add_count(out, "segments_unshipped", "gauge",
		  "Segments on disk whose hook has not succeeded.", stored->unshipped);
	add_count(out, "segments_deleted_total", "counter", "Old segments deleted.",
		  stored->deleted);
	add_count(out, "segments_deleted_before_hook_total", "counter",
		  "Segments deleted before their hook had succeeded.", stored->deleted_unshipped);
	add_count(out, "segments_deleted_for_room_total", "counter",
		  "Segments deleted because the disk was full.", stored->deleted_for_room);
	add_count(out, "hooks_succeeded_total", "counter", "Hooks that succeeded.",
		  hooks->succeeded);
	add_count(out, "hooks_failed_total", "counter", "Hooks that failed.", hooks->failed);
	add_count(out, "hooks_timed_out_total", "counter", "Those that failed by --ship-timeout.",
		  hooks->timed_out);
	add_count(out, "hooks_not_run_total", "counter", "Hooks that were given up while waiting.",
		  hooks->skipped);
	add_seconds(out, "hook_last_success_timestamp_seconds", "gauge",
		    "When a hook of this run last succeeded, or 0.", hooks->last_success_ns);
}

/* These change even while nothing is recorded. */
static void add_recorder(struct buf *out, const struct figures *figures)
{
	uint64_t now = clock_ns(CLOCK_REALTIME);
	uint64_t oldest = figures->output.stored.oldest_unshipped_ns ?: now;

	add_seconds(out, "oldest_unshipped_age_seconds", "gauge",
		    "Time since the oldest unshipped segment was finished, or 0.",
		    now - MIN(now, oldest));
	add_seconds(out, "updated_timestamp_seconds", "gauge", "When this file was written.", now);
	add_seconds(out, "cpu_seconds_total", "counter", "CPU time of lrec itself.",
		    figures->user_ns + figures->system_ns);
	add_count(out, "resident_memory_bytes", "gauge", "Resident memory of lrec itself.",
		  figures_memory().resident);
}

static void write_file(struct job *job)
{
	struct metrics *metrics = CONTAINER_OF(job, struct metrics, job);

	metrics->failure.code = 0;
	if (metrics->text.failed)
		error_fill(&metrics->failure, ENOMEM, false, "out of memory");
	else
		outfile_replace(metrics->path, 0666, metrics->text.data, metrics->text.size,
				&metrics->failure);
}

static void file_written(struct job *job)
{
	struct metrics *metrics = CONTAINER_OF(job, struct metrics, job);

	if (metrics->failure.code && !metrics->failing)
		notice("--metrics: %s", metrics->failure.message);
	metrics->failing = metrics->failure.code;
}

int metrics_new(const char *path, struct metrics **ret, struct error *err)
{
	AUTO_FREE struct metrics *metrics = calloc(1, sizeof(*metrics));

	if (!metrics)
		return error_no_memory(err);
	if (outfile_is_stream(path))
		return error_usage(err,
				   "--metrics replaces its file again and again, so it needs a "
				   "regular one, and %s is a stream",
				   path);
	TRY(worker_new("lrec-metrics", &metrics->worker, err));
	metrics->path = path;
	*ret = TAKE(metrics);
	return 0;
}

void metrics_free(struct metrics *metrics)
{
	if (!metrics)
		return;
	worker_free(metrics->worker);
	buf_done(&metrics->text);
	free(metrics);
}

void metrics_update(struct metrics *metrics, const struct figures *figures)
{
	worker_collect(metrics->worker);
	if (worker_pending(metrics->worker))
		return;
	buf_clear(&metrics->text);
	add_capture(&metrics->text, figures);
	add_segments(&metrics->text, figures);

	uint64_t hash = hash_bytes(metrics->text.data, metrics->text.size);

	if (hash == metrics->written_hash && !metrics->failing &&
	    figures->duration_ns - metrics->written_ns < IDLE_INTERVAL)
		return;
	metrics->written_hash = hash;
	metrics->written_ns = figures->duration_ns;
	add_recorder(&metrics->text, figures);
	metrics->job = (struct job){ write_file, file_written };
	worker_submit(metrics->worker, &metrics->job);
}

bool metrics_finish(struct metrics *metrics, const struct figures *figures)
{
	if (!worker_wait(metrics->worker, FINISH_WAIT_MS))
		return false;
	metrics_update(metrics, figures);
	return worker_wait(metrics->worker, FINISH_WAIT_MS);
}

#include "recorder/commands/record/closing.h"

#include <stdio.h>
#include <string.h>

#include "common/units.h"
#include "recorder/cli/say.h"
#include "recorder/counters/counter.h"

/* Up to this rate, sampling every occurrence costs next to nothing. */
#define RARE_PER_SECOND 1000

static const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

static void say_file(const struct figures *figures)
{
	const struct output_totals *output = &figures->output;
	const char *path =
		strcmp(output->last_path, "-") == 0 ? "standard output" : output->last_path;
	struct unit_text duration = format_duration(figures->duration_ns);

	if (figures->ending == ENDING_MAX_SIZE)
		notice("stopped: the file is as large as it may be");
	else if (figures->ending == ENDING_TARGET)
		notice("stopped: the target has exited");
	else if (figures->ending == ENDING_PARENT)
		notice("stopped: the process that started lrec has ended");
	if (!figures->file_is_valid)
		notice("recorded for %s, but could not finish %s", duration.text, path);
	else if (output->segments > 1)
		notice("wrote %s in %s files over %s; the last is %s",
		       format_size(output->bytes).text, format_count(output->segments).text,
		       duration.text, path);
	else
		notice("wrote %s to %s in %s", format_size(output->bytes).text, path,
		       duration.text);
}

static void say_events(const struct figures *figures)
{
	int name_width = 0, samples_width = 0;

	for (const struct event_figures *row = figures->events;
	     row < figures->events + figures->event_count; row++) {
		name_width = MAX(name_width, (int)strnlen(row->event->name, 40));
		samples_width = MAX(samples_width, (int)strlen(format_count(row->samples).text));
	}
	for (const struct event_figures *row = figures->events;
	     row < figures->events + figures->event_count; row++) {
		const struct event_totals *totals = &row->totals;
		char share[48] = "";

		if (totals->multiplexing == MULTIPLEXING_SHARED)
			snprintf(share, sizeof(share), " in %.0f%% of the time",
				 100 * (double)totals->time_running / (double)totals->time_enabled);
		notice("  %-*s  %*s sample%s, count %s%s%s%s%s%s%s", name_width, row->event->name,
		       samples_width, format_count(row->samples).text, plural(row->samples),
		       totals->overcounts ? "at most " : "", format_count(totals->count).text,
		       counter_is_clock(&row->event->attr.perf) || row->event->waits ? " ns" : "",
		       share, totals->lost ? ", " : "",
		       totals->lost ? format_count(totals->lost).text : "",
		       totals->lost ? " lost" : "");
	}
}

static void say_costs(const struct figures *figures)
{
	const struct tally *tally = &figures->output.tally;

	notice("  %s%s record%s lost, throttled %s time%s",
	       figures->loss_is_whole ? "" : "at least ", format_count(figures->lost).text,
	       plural(figures->lost), format_count(figures->throttles).text,
	       plural(figures->throttles));
	notice("  %s of samples, %s of sideband%s; lrec used %s of CPU",
	       format_size(tally->types[PERF_RECORD_SAMPLE].bytes).text,
	       format_size(tally_sideband(tally).bytes).text,
	       figures->compressed ? " before compression" : "",
	       format_duration(figures->user_ns + figures->system_ns).text);
}

/* Returns whether some pinned event lost its counter, and with it its count of lost records. */
static bool say_multiplexing(const struct figures *figures)
{
	bool shared = false, evicted = false;

	for (const struct event_figures *row = figures->events;
	     row < figures->events + figures->event_count; row++) {
		shared |= row->totals.multiplexing == MULTIPLEXING_SHARED;
		if (row->totals.multiplexing != MULTIPLEXING_EVICTED)
			continue;
		evicted = true;
		notice("%s is pinned, but found no free counter and stopped, so its figures are "
		       "incomplete: pin fewer events",
		       row->event->name);
	}
	if (shared)
		notice("the PMU had too few counters, so events took turns, and their samples and "
		       "counts are not scaled up: record fewer at once, or group those that you "
		       "compare");
	return evicted;
}

static void say_what_is_missing(const struct figures *figures)
{
	bool evicted = say_multiplexing(figures);

	if (!evicted && !figures->loss_is_whole)
		notice("that figure is a lower bound: a ring may have been full at the end, and "
		       "this "
		       "kernel tells of that only if lrec can run on its CPU; -m makes rings "
		       "larger");
	if (!evicted && figures->lost && !figures->loss_is_exact)
		notice("this kernel does not say what kind of records it lost, so some names or "
		       "symbols may be missing too");
	if (figures->lost_sideband)
		notice("%s of the lost records were sideband, so some names or symbols may be "
		       "missing",
		       format_count(figures->lost_sideband).text);
	if (figures->lost && !figures->rings_overflowed)
		notice("the kernel does not say why it lost them: a ring was full at the end (-m "
		       "makes it larger), or a sampling timer ran late");
	else if (figures->lost)
		notice("the rings overflowed: use larger ones (-m), sample less often, or write to "
		       "a "
		       "faster disk");
	if (figures->throttles)
		notice("the kernel throttled sampling, which no loss figure includes: lower -F or "
		       "raise -c");
	if (figures->output.samples_not_written)
		notice("%s %s samples %s", format_count(figures->output.samples_not_written).text,
		       figures->compact ? "folded" : "further",
		       figures->file_is_valid ? "did not fit in the file" : "were not written");
	if (figures->overwritten)
		notice("%s older samples were overwritten",
		       format_count(figures->overwritten).text);
}

static void say_segments(const struct figures *figures)
{
	const struct segment_figures *stored = &figures->output.stored;
	const struct hook_counts *hooks = &figures->hooks;

	if (stored->deleted)
		notice("%s old segment%s deleted", format_count(stored->deleted).text,
		       stored->deleted == 1 ? " was" : "s were");
	if (hooks->failed || hooks->skipped || stored->deleted_unshipped)
		notice("hooks: %s succeeded, %s failed, %s not run, %s whose segment was deleted "
		       "first",
		       format_count(hooks->succeeded).text, format_count(hooks->failed).text,
		       format_count(hooks->skipped).text,
		       format_count(stored->deleted_unshipped).text);
	if (hooks->retries && stored->unshipped)
		notice("%s segment%s not shipped yet; the next lrec with this output and --ship "
		       "tries again",
		       format_count(stored->unshipped).text,
		       stored->unshipped == 1 ? " is" : "s are");
}

static void advise(const struct figures *figures, const struct event_figures *row)
{
	const struct perf_event_attr *attr = &row->event->attr.perf;
	uint64_t count = row->totals.count;
	uint64_t taken = row->samples + row->totals.lost;
	bool every_time = !attr->freq && attr->sample_period == 1;
	bool rare = !counter_is_clock(attr) &&
		    count <= (figures->duration_ns / NS_PER_SEC + 1) * RARE_PER_SECOND;

	if (!attr->sample_period || row->event->waits || count <= taken || row->totals.overcounts)
		return;
	if (rare && !every_time)
		notice("%s counted %s but gave %s sample%s: -c 1 samples every one",
		       row->event->name, format_count(count).text,
		       taken ? format_count(taken).text : "no", taken > 1 ? "s" : "");
	else if (!taken)
		notice("%s counted %s but gave no sample: %s", row->event->name,
		       format_count(count).text,
		       every_time ? "it fired only at a privilege level that is left out"
				  : "run for longer, or sample more often");
}

void closing_report(const struct figures *figures)
{
	say_status_clear();
	say_file(figures);
	say_events(figures);
	say_costs(figures);
	if (figures->off_cpu)
		off_cpu_report(figures->off_cpu);
	if (figures->deferred)
		deferred_report(figures->deferred);
	if (figures->compact)
		compact_report(figures->compact, false);
	sideband_report(figures->sideband);
	stacks_report(figures->stacks);
	if (figures->embed)
		embed_report(figures->embed);
	say_what_is_missing(figures);
	say_segments(figures);
	for (size_t i = 0; i < figures->event_count && !figures->overwritten &&
			   !figures->output.samples_not_written;
	     i++)
		advise(figures, &figures->events[i]);
}
